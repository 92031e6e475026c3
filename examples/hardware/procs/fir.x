// A low-pass filter with eight taps.
const TAPS = s32[8]:[-3, 12, 47, 72, 72, 47, 12, -3];

fn weigh(window: s16[8]) -> s32 {
    for (i, sum): (u32, s32) in u32:0..u32:8 { sum + window[i] as s32 * TAPS[i] }(s32:0)
}

pub proc Fir {
    samples: chan<s16> in;
    filtered: chan<s32> out;

    config(samples: chan<s16> in, filtered: chan<s32> out) { (samples, filtered) }

    init { s16[7]:[0, ...] }

    next(earlier: s16[7]) {
        let (tok, sample) = recv(join(), samples);
        let window = [sample] ++ earlier;
        send(tok, filtered, weigh(window));
        array_slice(window, u32:0, earlier)
    }
}
