"""Writes the dispatcher: the native code that runs any program's launch lists, as `abi` lays out.

A list is data, so a program without loops needs no code but its kernels, and a new program made of
known kernels compiles nothing. Loops and branches are functions of their own (`control_flow`), and
hand their large kernels back to the dispatcher as lists.
"""

from __future__ import annotations

import functools

from plait.backend.abi import CALL_WORDS, MOST_STACK_SLOTS, NO_ARENA, FrameWord, Header, LaunchWord
from plait.backend.codegen.compilation import Source
from plait.backend.codegen.llvm import Code, Val

# Estimated cycles, so 10 to 20 ms. A poll takes under 1 µs, but may have to wait 5 ms for the
# interpreter lock if another thread is running Python.
CYCLES_BETWEEN_POLLS = 50_000_000

# Where CPython keeps a tuple's items, and where NumPy's C interface fixes an array's address.
_TUPLE_ITEMS = tuple.__basicsize__
_ARRAY_ADDRESS = object.__basicsize__


def read_word(words: Val, position: Val | int, scalar: str = "i64") -> Val:
    return words.code.load(words.code.offset(words, position, "i64"), scalar)


def write_word(words: Val, position: Val | int, value: Val | int) -> None:
    code = words.code
    stored = value if isinstance(value, Val) else code.constant(value, "i64")
    code.store(stored, code.offset(words, position, "i64"))


@functools.cache
def dispatcher_source() -> Source:
    """`dispatch(words, arrays)` runs a program on the tuple of a run's blocks of memory.

    It is called as a C extension's function is: it lets go of the interpreter lock by itself, and
    if it calls Python and that raises, it returns with the exception set.
    """
    run = Code("run")
    run_text = _write_run(run)
    code = Code("dispatch")
    code.globals |= dict.fromkeys(run.globals, "") | {run.name: run_text}
    program, arrays = code.parameter("ptr"), code.parameter("ptr")

    def address(position: Val) -> Val:
        array = code.load(code.offset(arrays, position * 8 + _TUPLE_ITEMS), "ptr")
        return code.load(code.offset(array, _ARRAY_ADDRESS), "ptr")

    slots, arena = read_word(program, Header.SLOTS), read_word(program, Header.ARENA)
    room = code.stack(8 * (FrameWord.END + MOST_STACK_SLOTS))
    (frame,) = code.either(arena.eq(NO_ARENA), lambda: [room], lambda: [address(arena)])

    def fill(slot: Val) -> None:
        block, offset = (read_word(program, slot * 2 + (Header.END + n)) for n in (0, 1))
        write_word(frame, slot + FrameWord.END, code.offset(address(block), offset))

    code.loop(0, slots, 1, fill)
    thread = code.call("PyEval_SaveThread", [], "ptr")
    state: dict[FrameWord, Val | int] = {
        FrameWord.FAILED: 0,
        FrameWord.FUEL: CYCLES_BETWEEN_POLLS,
        FrameWord.PROGRAM: program,
        FrameWord.THREAD: thread,
        FrameWord.RUN: Val(code, f"@{run.name}", "ptr"),
        FrameWord.ARRAYS: arrays,
    }
    for field, value in state.items():
        write_word(frame, field, value)
    code.call(run.name, [frame, code.offset(program, slots * 2 + Header.END, "i64")], "void")
    code.call("PyEval_RestoreThread", [thread], "void")
    return Source(code.finish(), code.name)


def _write_run(code: Code) -> str:
    """`run(frame, list)` runs a launch list to its end, or until the frame says that it failed."""
    frame, start = code.parameter("ptr"), code.parameter("ptr")
    program, zero = read_word(frame, FrameWord.PROGRAM, "ptr"), code.constant(0, "i64")

    def is_well() -> Val:
        return read_word(frame, FrameWord.FAILED).eq(0)

    def goes_on(at: Val, first: Val) -> Val:
        with code.when((read_word(frame, FrameWord.FUEL) <= 0) & is_well()):
            _call_python(code, frame, read_word(program, Header.POLL, "ptr"))
        return (read_word(at, 0) | read_word(at, 1)).ne(0) & is_well()

    def host_call(at: Val) -> list[Val]:
        _call_python(code, frame, read_word(at, 1, "ptr"))
        return [code.offset(at, CALL_WORDS, "i64"), zero]

    def launch(at: Val, first: Val) -> list[Val]:
        """Runs one batch of a launch's tasks, from the `first` on."""
        function, tasks, batch, grain, cycles, sizes, length = (
            read_word(at, field) for field in range(LaunchWord.END)
        )
        arguments = code.offset(at, sizes + LaunchWord.END, "i64")
        end = code.intrinsic("smin", first + batch, tasks)
        with code.when(grain.eq(0)):
            code.call_at(function, frame, arguments, first, end)
        with code.when(grain.ne(0)):
            share, pool = read_word(program, Header.SHARE), read_word(program, Header.POOL)
            code.call_at(share, pool, function, frame, arguments, first, end, grain)
        write_word(frame, FrameWord.FUEL, read_word(frame, FrameWord.FUEL) - cycles)
        is_done = end >= tasks
        following = code.offset(at, code.select(is_done, length, 0), "i64")
        return [following, code.select(is_done, zero, end)]

    def step(at: Val, first: Val) -> list[Val]:
        is_launch = read_word(at, LaunchWord.FUNCTION).ne(0)
        return code.either(is_launch, lambda: launch(at, first), lambda: host_call(at))

    code.repeat([start, zero], goes_on, step)
    return code.finish().replace("define ", "define private ", 1)


def _call_python(code: Code, frame: Val, function: Val) -> None:
    """Calls a function with the run's arrays. Python also runs its signal handlers then."""
    code.call("PyEval_RestoreThread", [read_word(frame, FrameWord.THREAD, "ptr")], "void")
    arrays = read_word(frame, FrameWord.ARRAYS, "ptr")
    result = code.call("PyObject_CallOneArg", [function, arrays], "ptr")
    code.call("Py_DecRef", [result], "void")  # It allows a null pointer.
    code.call("PyEval_SaveThread", [], "ptr")
    write_word(frame, FrameWord.FAILED, result.cast("ptrtoint", "i64").eq(0).resize(64))
    write_word(frame, FrameWord.FUEL, CYCLES_BETWEEN_POLLS)
