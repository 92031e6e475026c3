// Restoring division of twelve bits by eight.
fn divider(n: u12, d: u8) -> (u12, u8) {
    let (q, r) = for (i, (q, r)): (u32, (u32, u32)) in u32:0..u32:12 {
        let t = ((r << 1) | ((n as u32 >> (u32:11 - i)) & u32:1)) & u32:0x1ff;
        if t >= d as u32 { ((q << 1) | u32:1, t - d as u32) } else { (q << 1, t) }
    }((u32:0, u32:0));
    (q as u12, r as u8)
}
