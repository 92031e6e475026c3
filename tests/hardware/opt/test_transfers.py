"""Sends and receives under the optimiser."""

from support.procs import chan, package, proc, run

import plait
from plait.dialects import bits
from plait.hardware.opt.lowering import lower
from plait.hardware.opt.sharing import share_units


def count(module, kind):
    return sum(op.kind is kind for op in module.walk())


def test_a_question_shares_no_unit_with_its_answer():
    asker = proc(
        "asker()",
        "x = take(t, channel=in)",
        "y = take(t, channel=answer)",
        "odd: bits[1] = bit_slice(x, start=0, width=1)",
        "z: bits[8] = reverse(x)",
        "first: bits[8] = udiv(z, x)",
        "question: bits[8] = sel(odd, cases=[first, x])",
        "asked: token = send(t, question, channel=question)",
        "w: bits[8] = reverse(y)",
        "second: bits[8] = udiv(w, y)",
        "result: bits[8] = sel(odd, cases=[y, second])",
        "shown: token = send(t, result, channel=out)",
    )
    echo = proc("echo()", "x = take(t, channel=question)", "s: token = send(t, x, channel=answer)")
    module = package(*map(chan, ("in", "question", "answer", "out")), asker, echo)
    assert count(lower(module).map_bodies(share_units), bits.UDIV) == 1
    assert run(module, 9, **{"in": [2, 3]}) == {"out": [32, 64]}


def test_transfers_that_never_fire_go_but_for_the_last_on_a_channel():
    body = [
        "no: bits[1] = literal(value=0)",
        "x = take(t, predicate=no, channel=in)",
        "y = take(x_token, predicate=no, channel=in)",
        "z: bits[8] = sub(x, y)",
        "a: token = send(y_token, x, predicate=no, channel=out)",
        "b: token = send(a, z, channel=out)",
    ]
    module = package(chan("in"), chan("out"), proc("p()", *body))
    optimised = plait.parse(str(plait.transform(module, "optimize")))
    assert [count(optimised, kind) for kind in (bits.SEND, bits.RECEIVE, bits.SUB)] == [1, 1, 0]
    assert run(module, 2, **{"in": [5]}) == {"out": [0, 0]}
