import itertools
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from plait.backend.control import arena
from plait.backend.control.arena import pack
from plait.backend.control.instructions import Buffer, Instruction, WhileLoop
from plait.backend.control.lifetimes import Lifetimes, LiveRange


def packed(*instructions):
    return pack(Lifetimes(instructions, ()).of_memory(), {})


SIZES, TICKS = st.integers(0, 999), st.integers(0, 9)


@given(
    st.lists(st.tuples(SIZES, TICKS, TICKS), max_size=12),
    st.lists(st.tuples(SIZES, TICKS), max_size=3),
    st.integers(0, 12),
)
def test_buffers_that_live_together_never_overlap(uses, outputs, by_size):
    lives = {Buffer(size): LiveRange(*sorted(pair)) for size, *pair in uses}
    results = {Buffer(size): written for size, written in outputs}
    with mock.patch.object(arena, "_MOST_PLACED_BY_SIZE", by_size):
        places, size = pack(lives, results)
    for buffer, life in lives.items():
        host, offset = places[buffer]
        assert offset % 64 == 0 and offset + buffer.nbytes <= (host.nbytes if host else size)
        assert host is None or life.last < results[host]
    for a, b in itertools.combinations([b for b in lives if b.nbytes], 2):
        (first_host, first), (second_host, second) = places[a], places[b]
        if lives[a].first <= lives[b].last and lives[b].first <= lives[a].last:
            is_apart = first + a.nbytes <= second or second + b.nbytes <= first
            assert is_apart or first_host is not second_host


def test_a_result_holds_temporaries_until_it_is_written():
    early, late, result = Buffer(128), Buffer(64), Buffer(128)
    packing = pack({early: LiveRange(0, 1), late: LiveRange(1, 2)}, {result: 2})
    assert packing == ({early: (result, 0), late: (None, 0)}, 64)


def test_a_small_buffer_does_not_split_the_room_that_a_large_one_needs():
    lives = {
        Buffer(640): LiveRange(0, 1),
        Buffer(64): LiveRange(1, 3),
        Buffer(704): LiveRange(2, 3),
    }
    assert pack(lives, {}).arena_bytes == 704 + 64


def test_memory_is_reused_but_not_while_a_loop_needs_it():
    first, second = Buffer(64), Buffer(64)
    make, read, other = (Instruction(buffers=(b,)) for b in (first, first, second))
    assert packed(make, read, other)[1] == 64
    assert packed(make, WhileLoop((), (read, other)))[1] == 128
