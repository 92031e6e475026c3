// RGB to YCbCr.
fn clip(v: s32) -> u8 { if v < s32:0 { u8:0 } else if v > s32:255 { u8:255 } else { v as u8 } }
fn luma(r: u8, g: u8, b: u8) -> (u8, u8, u8) {
    let (r, g, b) = (r as u32 as s32, g as u32 as s32, b as u32 as s32);
    (clip((s32:77 * r + s32:150 * g + s32:29 * b + s32:128) >> 8),
     clip(((s32:-43 * r - s32:85 * g + s32:128 * b + s32:128) >> 8) + s32:128),
     clip(((s32:128 * r - s32:107 * g - s32:21 * b + s32:128) >> 8) + s32:128))
}
