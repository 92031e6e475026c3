// The last three decimal digits of a number.
fn digits(v: u10) -> (u4, u4, u4) {
    let w = v as u32;
    (((w / u32:100) % u32:10) as u4, ((w / u32:10) % u32:10) as u4, (w % u32:10) as u4)
}
