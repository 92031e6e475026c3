// Two bytes of an FNV-1a hash, with a final mix.
fn hash(h: u32, d: u8[2]) -> u32 {
    let h = for (b, h): (u8, u32) in d { (h ^ (b as u32)) * u32:16777619 }(h);
    h ^ (h >> 13)
}
