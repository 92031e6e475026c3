// The next program counter after a conditional branch.
fn branch(kind: u3, a: u32, b: u32, pc: u32, offset: s13, short: bool) -> u32 {
    let taken = match kind {
        u3:0 => a == b, u3:1 => a != b, u3:4 => (a as s32) < (b as s32), u3:5 => (a as s32) >= (b as s32),
        u3:6 => a < b, u3:7 => a >= b, _ => false,
    };
    if taken { pc + (offset as s32 as u32) } else if short { pc + u32:2 } else { pc + u32:4 }
}
