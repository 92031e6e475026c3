// The Sobel gradient of a 3 by 3 window.
fn mag(v: s32) -> s32 { if v < s32:0 { -v } else { v } }
const KX = s32[9]:[-1, 0, 1, -2, 0, 2, -1, 0, 1];
const KY = s32[9]:[-1, -2, -1, 0, 0, 0, 1, 2, 1];
fn sobel(p: u8[9]) -> u8 {
    let (x, y) = for (i, (x, y)): (u32, (s32, s32)) in u32:0..u32:9 {
        (x + (p[i] as u32 as s32) * KX[i], y + (p[i] as u32 as s32) * KY[i])
    }((s32:0, s32:0));
    let m = mag(x) + mag(y);
    if m > s32:255 { u8:255 } else { m as u8 }
}
