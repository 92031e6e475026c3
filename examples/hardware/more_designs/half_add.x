// A truncating sum of two normal half-precision floats.
fn half_add(a: u16, b: u16) -> u16 {
    let (big, small) = if a[0:15] >= b[0:15] { (a, b) } else { (b, a) };
    let gap = (big[10:15] as u32) - (small[10:15] as u32);
    let x = ((big[0:10] as u32) | u32:0x400) << 2;
    let y = (((small[0:10] as u32) | u32:0x400) << 2) >> gap;
    let total = (if big[15:16] == small[15:16] { x + y } else { x - y }) as u14;
    let zeros = clz(total);
    let normal = total << zeros;
    let field = (big[10:15] as s32) + s32:1 - (zeros as s32);
    if total == u14:0 || field <= s32:0 { u16:0 } else { big[15:16] ++ (field as u5) ++ normal[3:13] }
}
