import itertools

from hypothesis import given
from hypothesis import strategies as st

from plait.backend.control.arena import pack
from plait.backend.control.instructions import Buffer, Instruction, WhileLoop
from plait.backend.control.lifetimes import Lifetimes


def packed(*instructions):
    return pack(Lifetimes(instructions, ()).of_memory())


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 9), st.integers(0, 9)), max_size=12))
def test_buffers_that_live_together_never_overlap(uses):
    times = {Buffer(size): sorted(pair) for size, *pair in uses}
    steps = [Instruction(buffers=tuple(b for b in times if now in times[b])) for now in range(10)]
    offsets, size = packed(*steps)
    assert all(offsets[b] % 64 == 0 and offsets[b] + b.nbytes <= size for b in times)
    for a, b in itertools.combinations([b for b in times if b.nbytes], 2):
        if times[a][0] <= times[b][1] and times[b][0] <= times[a][1]:
            assert offsets[a] + a.nbytes <= offsets[b] or offsets[b] + b.nbytes <= offsets[a]


def test_memory_is_reused_but_not_while_a_loop_needs_it():
    first, second = Buffer(64), Buffer(64)
    make, read, other = (Instruction(buffers=(b,)) for b in (first, first, second))
    assert packed(make, read, other)[1] == 64
    assert packed(make, WhileLoop((), (read, other)))[1] == 128
