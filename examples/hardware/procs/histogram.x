// For each byte, how many times it has come before.
pub proc Histogram {
    bytes: chan<u8> in;
    counts: chan<u32> out;

    config(bytes: chan<u8> in, counts: chan<u32> out) { (bytes, counts) }

    init { u32[256]:[0, ...] }

    next(bins: u32[256]) {
        let (tok, byte) = recv(join(), bytes);
        send(tok, counts, bins[byte]);
        update(bins, byte, bins[byte] + u32:1)
    }
}
