// The greatest common divisor of each pair, by one step of Stein's method in each activation.
pub proc Gcd {
    pairs: chan<(u16, u16)> in;
    divisors: chan<u16> out;

    config(pairs: chan<(u16, u16)> in, divisors: chan<u16> out) { (pairs, divisors) }

    init { (false, u16:0, u16:0, u4:0) }

    next(state: (bool, u16, u16, u4)) {
        let (is_busy, a, b, twos) = state;
        let (tok, pair) = recv_if(join(), pairs, !is_busy, (a, b));
        let (a, b) = pair;
        let is_done = a == u16:0 || b == u16:0;
        send_if(tok, divisors, is_done, (a | b) << twos);
        match (is_done, a as u1, b as u1) {
            (true, _, _) => (false, a, b, u4:0),
            (_, u1:0, u1:0) => (true, a >> 1, b >> 1, twos + u4:1),
            (_, u1:0, _) => (true, a >> 1, b, twos),
            (_, _, u1:0) => (true, a, b >> 1, twos),
            _ => if a < b { (true, a, b - a, twos) } else { (true, a - b, b, twos) },
        }
    }
}
