"""Short ways to write a package of procs, and to run it on integers."""

import re

import plait


def chan(name, type="bits[8]", more=""):
    """Names that start with `in` are inputs, and with `out` outputs."""
    ops = {"in": "receive_only", "ou": "send_only"}.get(name[:2], "send_receive")
    kind = "" if "kind=" in more else ", kind=streaming"
    number = int.from_bytes(name.encode()) % 100_003
    return f"chan {name}({type}, id={number}, ops={ops}{kind}{more and ', '}{more})\n"


def proc(head, *lines):
    """The token `t` is there from the start. `x = take(ARGUMENTS)` is a receive of a byte.

    It defines `x_token`, and `x_valid` if the arguments hold `blocking=false`.
    """

    def receive(found):
        x, polls = found[1], "blocking=false" in found[2]
        return (
            f"{x}_all: (token, bits[8]{', bits[1]' * polls}) = receive({found[2]})\n"
            f"{x}_token: token = tuple_index({x}_all, index=0)\n"
            f"{x}: bits[8] = tuple_index({x}_all, index=1)\n"
        ) + f"{x}_valid: bits[1] = tuple_index({x}_all, index=2)" * polls

    body = re.sub(r"(\w+) = take\((.*)\)", receive, "\n".join(lines))
    return f"proc {head} {{\nt: token = after_all()\n{body}\n}}\n"


def package(*parts):
    return plait.parse("package p\n" + "".join(parts))


def run(module, ticks, **inputs):
    """The numbers sent on each output, which must be the same once it is optimised."""
    texts = {name: list(map(str, values)) for name, values in inputs.items()}
    outputs = plait.simulate(module, texts, ticks)
    assert plait.simulate(plait.transform(module, "optimize"), texts, ticks) == outputs
    return {c: [int(text.partition(":")[2], 16) for text in sent] for c, sent in outputs.items()}
