// Six CORDIC rotations of a vector.
const ANGLES = s12[6]:[402, 237, 125, 64, 32, 16];
fn cordic(x0: s12, y0: s12, z0: s12) -> (s12, s12) {
    let (x, y, _) = for (i, (x, y, z)): (u32, (s12, s12, s12)) in u32:0..u32:6 {
        if z < s12:0 { (x + (y >> i), y - (x >> i), z + ANGLES[i]) } else { (x - (y >> i), y + (x >> i), z - ANGLES[i]) }
    }((x0, y0, z0));
    (x, y)
}
