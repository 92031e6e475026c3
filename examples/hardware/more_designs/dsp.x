// A multiply-accumulate unit with four modes.
fn dsp(mode: u2, a: s8, b: s8, c: s8, acc: s20) -> s20 {
    let (a, b, c, acc) = (a as s32, b as s32, c as s32, acc as s32);
    (match mode { u2:0 => acc + a * b, u2:1 => acc - a * b, u2:2 => acc + a * c, _ => (a + c) * b }) as s20
}
