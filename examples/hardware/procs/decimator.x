// A network of three procs: a CIC filter, which gives one value for every eight samples.
proc Integrate {
    from: chan<u16> in;
    to: chan<u32> out;

    config(from: chan<u16> in, to: chan<u32> out) { (from, to) }

    init { (u32:0, u32:0) }

    next(sums: (u32, u32)) {
        let (tok, sample) = recv(join(), from);
        let first = sums.0 + sample as u32;
        send(tok, to, sums.1 + first);
        (first, sums.1 + first)
    }
}

proc Skip {
    from: chan<u32> in;
    to: chan<u32> out;

    config(from: chan<u32> in, to: chan<u32> out) { (from, to) }

    init { u32:0 }

    next(count: u32) {
        let (tok, value) = recv(join(), from);
        send_if(tok, to, count == u32:7, value);
        if count == u32:7 { u32:0 } else { count + u32:1 }
    }
}

pub proc Decimator {
    kept: chan<u32> in;
    decimated: chan<u32> out;

    config(samples: chan<u16> in, decimated: chan<u32> out) {
        let (sums_out, sums_in) = chan<u32, u32:2>("sums");
        let (kept_out, kept_in) = chan<u32, u32:2>("kept");
        spawn Integrate(samples, sums_out);
        spawn Skip(sums_in, kept_out);
        (kept_in, decimated)
    }

    init { (u32:0, u32:0) }

    next(earlier: (u32, u32)) {
        let (tok, value) = recv(join(), kept);
        let difference = value - earlier.0;
        send(tok, decimated, difference - earlier.1);
        (value, difference)
    }
}
