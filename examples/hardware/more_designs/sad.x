// The sum of absolute differences of two rows of pixels.
fn gap(a: u32, b: u32) -> u32 { if a > b { a - b } else { b - a } }
fn sad(a: u8[6], b: u8[6]) -> u12 {
    (for (i, acc): (u32, u32) in u32:0..u32:6 { acc + gap(a[i] as u32, b[i] as u32) }(u32:0)) as u12
}
