// The position of the largest of six bytes, the largest, and the smallest.
fn argmax(v: s8[6]) -> (u3, s8, s8) {
    let (k, hi, lo) = for (i, (k, hi, lo)): (u32, (u32, s8, s8)) in u32:1..u32:6 {
        (if v[i] > hi { i } else { k }, if hi < v[i] { v[i] } else { hi }, if v[i] <= lo { v[i] } else { lo })
    }((u32:0, v[0], v[0]));
    (k as u3, hi, lo)
}
