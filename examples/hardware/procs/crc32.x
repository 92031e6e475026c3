// The CRC-32 of each packet in a stream of bytes. The second field marks a packet's last byte.
fn absorb(crc: u32, byte: u8) -> u32 {
    for (_, sum): (u32, u32) in u32:0..u32:8 {
        if sum[0:1] { (sum >> 1) ^ u32:0xedb88320 } else { sum >> 1 }
    }(crc ^ byte as u32)
}

pub proc Crc32 {
    bytes: chan<(u8, bool)> in;
    sums: chan<u32> out;

    config(bytes: chan<(u8, bool)> in, sums: chan<u32> out) { (bytes, sums) }

    init { u32:0xffffffff }

    next(earlier: u32) {
        let (tok, item) = recv(join(), bytes);
        let (byte, is_last) = item;
        let crc = absorb(earlier, byte);
        send_if(tok, sums, is_last, !crc);
        if is_last { u32:0xffffffff } else { crc }
    }
}
