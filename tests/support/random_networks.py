"""Seeded random networks of procs, each as XLS text and as a model that shares no code with plait.

A send or a receive uses only values that its token already waits for. So what fires does not hang
on which data dependences an optimiser can remove, and the streams can be compared exactly.
"""

import random
from collections import deque
from typing import NamedTuple


class Node(NamedTuple):
    name: str
    type: str
    text: str
    inputs: tuple
    meaning: object  # A function of the inputs' values, or ("send" or "receive", channel, blocks).
    awaits: frozenset  # The receives that it depends on.


class Deadlock(Exception):
    pass


class RandomProc:
    def __init__(self, rng, name, width, ends):
        self.rng, self.name, self.width, self.word = rng, name, width, f"bits[{width}]"
        self.nodes, self.state, self.updates, self.ends = [], {}, [], ends
        self.tokens = [self.node("token", "after_all()", lambda: None)]
        self.words = [self.literal(rng.randrange(1 << width))]
        for index in range(rng.randrange(1, 4)):
            self.words.append(self.element(f"s{index}", self.word, self.number()))
        registers, self.memory = self.words[1:], None
        if rng.random() < 0.3:
            length = rng.choice([3, 70])
            initial = tuple(self.number() for _ in range(length))
            self.memory = memory = self.element("memory", f"{self.word}[{length}]", initial)
        last = {}
        for end in ends:
            token = rng.choice(self.tokens[-2:])
            if end in last:
                token = self.node("token", "after_all({}, {})", lambda *_: None, token, last[end])
            last[end] = self.transfer(token, *end)
            self.tokens.append(last[end])
        everything = frozenset().union(*(token.awaits for token in self.tokens))
        for register in registers:
            self.update(register, everything)
        if self.memory:
            self.write(everything)
            self.updates.append((memory, self.memory, self.maybe_condition(everything)))

    def number(self):
        return self.rng.choice([0, 0, 1, 4, self.rng.randrange(1 << self.width)])

    def node(self, type, text, meaning, *inputs):
        name = f"n{len(self.nodes)}"
        awaits = frozenset().union(*(node.awaits for node in inputs))
        if isinstance(meaning, tuple) and meaning[0] == "receive":
            awaits |= {name}
        text = text.format(*(node.name for node in inputs))
        self.nodes.append(Node(name, type, text, inputs, meaning, awaits))
        return self.nodes[-1]

    def element(self, name, type, initial):
        self.state[name] = type, initial
        return Node(name, type, "", (), None, frozenset())

    def literal(self, number):
        number %= 1 << self.width
        return self.node(self.word, f"literal(value={number})", lambda: number)

    def arithmetic(self, op, x, y):
        meaning = {
            "add": int.__add__,
            "sub": int.__sub__,
            "xor": int.__xor__,
            "and": int.__and__,
            "umul": int.__mul__,
            "shrl": int.__rshift__,
        }[op]
        size = 1 << self.width
        return self.node(self.word, op + "({}, {})", lambda a, b: meaning(a, b) % size, x, y)

    def compare(self, op, x, y):
        half = 1 << self.width - 1
        meaning = {
            "eq": lambda a, b: a == b,
            "ne": lambda a, b: a != b,
            "ult": lambda a, b: a < b,
            "uge": lambda a, b: a >= b,
            "slt": lambda a, b: a ^ half < b ^ half,
        }[op]
        return self.node("bits[1]", op + "({}, {})", meaning, x, y)

    def choose(self, condition, no, yes):
        text = "sel({}, cases=[{}, {}])"
        return self.node(no.type, text, lambda c, n, y: y if c else n, condition, no, yes)

    def low_bits(self, x, count, is_signed):
        low = self.node(f"bits[{count}]", f"bit_slice({{}}, start=0, width={count})", int, x)
        half, size = is_signed << count - 1, 1 << self.width
        text = f"{'sign' if is_signed else 'zero'}_ext({{}}, new_bit_count={self.width})"
        return self.node(self.word, text, lambda a: ((a % (1 << count) ^ half) - half) % size, low)

    def condition(self, allowed):
        rng, x = self.rng, self.value(allowed, 1)
        if rng.random() < 0.6:
            at = rng.randrange(3)
            text = f"bit_slice({{}}, start={at}, width=1)"
            return self.node("bits[1]", text, lambda a: a >> at & 1, x)
        return self.compare(rng.choice(["ne", "ult", "uge", "slt"]), x, self.value(allowed, 0))

    def maybe_condition(self, allowed):
        return self.condition(allowed) if self.rng.random() < 0.35 else None

    def value(self, allowed, depth=2):
        """A word that depends on only the `allowed` receives."""
        rng, kind = self.rng, self.rng.random()
        if not depth or kind < 0.25:
            return rng.choice([word for word in self.words if word.awaits <= allowed])
        x = self.value(allowed, depth - 1)
        if kind < 0.4:
            return self.choose(self.condition(allowed), x, self.value(allowed, depth - 1))
        if kind < 0.5:
            return self.low_bits(x, rng.randrange(1, 5), rng.random() < 0.5)
        if kind < 0.7 and self.memory and self.memory.awaits <= allowed:
            text, inputs = "array_index({}, indices=[{}])", (self.memory, self.address(x))
            return self.node(self.word, text, lambda a, i: a[min(i, len(a) - 1)], *inputs)
        op = rng.choice(["add", "add", "sub", "xor", "and", "umul", "shrl"])
        y = self.literal(rng.randrange(4)) if op == "shrl" else self.value(allowed, depth - 1)
        return self.arithmetic(op, x, y)

    def address(self, x):
        return self.low_bits(x, self.rng.choice([2, 5]), False)

    def write(self, allowed):
        def updated(array, value, index):
            return tuple(value if i == index else old for i, old in enumerate(array))

        inputs = self.memory, self.value(allowed), self.address(self.value(allowed))
        text = "array_update({}, {}, indices=[{}])"
        self.memory = self.node(self.memory.type, text, updated, *inputs)

    def transfer(self, token, direction, channel):
        if self.memory and self.rng.random() < 0.2:
            self.write(token.awaits)
        predicate = list(filter(None, [self.maybe_condition(token.awaits)]))
        tail = f"{', predicate={}' * len(predicate)}, channel={channel}"
        if direction == "send":
            inputs = token, self.value(token.awaits), *predicate
            return self.node("token", f"send({{}}, {{}}{tail})", ("send", channel, False), *inputs)
        blocks = not channel.startswith("poll")
        type = f"(token, {self.word}{', bits[1]' * (not blocks)})"
        text = f"receive({{}}{tail}, blocking={str(blocks).lower()})"
        answer = self.node(type, text, ("receive", channel, blocks), token, *predicate)
        data = self.node(self.word, "tuple_index({}, index=1)", lambda a: a[0], answer)
        if not blocks:
            valid = self.node("bits[1]", "tuple_index({}, index=2)", lambda a: a[1], answer)
            self.words.append(self.choose(valid, self.literal(3), data))
        self.words += [data, data]
        return self.node("token", "tuple_index({}, index=0)", lambda _: None, answer)

    def update(self, register, allowed):
        rng, kind = self.rng, self.rng.random()
        if kind < 0.4:  # A counter, which wraps or stops at a limit, unless it jumps over that.
            step = self.literal(rng.choice([1, 1, 2, 3, 4, -1]))
            moved = self.arithmetic("add", register, step)
            tested, limit = rng.choice([register, moved]), self.literal(rng.randrange(-4, 18))
            op = rng.choice(["eq", "uge", "ult", "slt"])
            arms = [moved, rng.choice([register, self.literal(self.number())])]
            value = self.choose(self.compare(op, tested, limit), *arms[:: -1 if "lt" in op else 1])
        elif kind < 0.6:
            value = self.low_bits(self.value(allowed), rng.randrange(1, 5), rng.random() < 0.7)
        else:
            value = self.value(allowed)
        condition = self.maybe_condition(allowed)
        self.updates.append((register, value, condition))
        if condition and rng.random() < 0.5:
            otherwise = self.node("bits[1]", "not({})", lambda c: not c, condition)
            self.updates.append((register, self.value(allowed, 1), otherwise))

    def text(self, is_scoped):
        ends = list(dict.fromkeys(self.ends)) if is_scoped else []
        ports = [f"{c}: {self.word} {'out' if way == 'send' else 'in'}" for way, c in ends]
        state = [f"{name}: {type}" for name, (type, _) in self.state.items()]
        initial = ", ".join(str(list(v) if type(v) is tuple else v) for _, v in self.state.values())
        interface = f"<{', '.join(ports)}>" * is_scoped
        lines = [f"proc {self.name}{interface}({', '.join(state)}, init={{{initial}}}) {{"]
        lines += [_end_line(*end) for end in ends]
        lines += [f"{node.name}: {node.type} = {node.text}" for node in self.nodes]
        for index, (element, value, condition) in enumerate(self.updates):
            tail = f", predicate={condition.name}" if condition else ""
            lines.append(
                f"u{index}: () = next_value(param={element.name}, value={value.name}{tail})"
            )
        return "\n  ".join(lines) + "\n}"


def _end_line(direction, channel):
    return (
        f"chan_interface {channel}(direction={direction}, kind=streaming, strictness=total_order)"
    )


class RandomNetwork:
    """Channels are named `in`, `poll` (an input that is not waited for), `out` or `link`."""

    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.width, self.is_scoped = rng.choice([5, 8, 16, 70]), rng.random() < 0.4
        ends = [[] for _ in range(rng.randrange(1, 4))]
        self.initial = {}
        for index in range(len(ends) * 2):
            sender, receiver = rng.randrange(len(ends)), rng.randrange(len(ends))
            if index < len(ends) - 1:
                sender, receiver = index, index + 1
            elif rng.random() < 0.5 or (sender == receiver and self.is_scoped):
                continue
            name, count = f"link{index}", rng.choice([1, 1, 2])
            ends[sender] += [("send", name)] * count
            ends[receiver] += [("receive", name)] * count
            self.initial[name] = [rng.randrange(32) for _ in range(rng.choice([0, 2, 9]))]
        for index, own in enumerate(ends):
            own += [("receive", f"in{index}")] * rng.randrange(3)
            own += [("receive", f"poll{index}")] * (rng.random() < 0.3)
            own += [("send", f"out{index}")] * rng.randrange(1, 3)
            rng.shuffle(own)
            own.append(("send", f"out{index}"))
        self.procs = [RandomProc(rng, f"p{i}", self.width, own) for i, own in enumerate(ends)]
        self.channels = sorted({channel for own in ends for _, channel in own})
        self.inputs = {
            name: [rng.randrange(1 << self.width) for _ in range(rng.randrange(20, 90))]
            for name in self.channels
            if name.startswith(("in", "poll"))
        }

    def declaration(self, name):
        ops = "send_only" if name.startswith("out") else "send_receive"
        ops = "receive_only" if name in self.inputs else ops
        initial = f"initial_values={{{', '.join(map(str, self.initial.get(name, [])))}}}"
        number, rest = self.channels.index(name), "kind=streaming, strictness=total_order"
        return f"chan {name}(bits[{self.width}], {initial}, id={number}, ops={ops}, {rest})"

    def text(self):
        procs = [proc.text(self.is_scoped) for proc in self.procs]
        if not self.is_scoped:
            declarations = map(self.declaration, self.channels)
            return "\n".join(["package net", *declarations, "top " + "\n".join(procs)])
        outer = [name for name in self.channels if name not in self.initial]
        ports = [f"{c}: bits[{self.width}] {'in' if c in self.inputs else 'out'}" for c in outer]
        lines = [f"top proc net<{', '.join(ports)}>() {{"]
        lines += [_end_line("receive" if c in self.inputs else "send", c) for c in outer]
        for name in self.initial:
            lines += [self.declaration(name), _end_line("send", name), _end_line("receive", name)]
        for proc in self.procs:
            given = ", ".join(channel for _, channel in dict.fromkeys(proc.ends))
            lines.append(f"proc_instantiation {proc.name}_0({given}, proc={proc.name})")
        return "\n".join(["package net", *procs, "\n  ".join(lines), "}"])

    def input_texts(self):
        return {name: list(map(hex, values)) for name, values in self.inputs.items()}

    def outputs(self, ticks):
        """What each output carries. Procs take turns at random, since the order cannot matter."""
        queues = {c: deque({**self.initial, **self.inputs}.get(c, [])) for c in self.channels}
        runs, waits = {proc: _run(proc, queues, ticks) for proc in self.procs}, {}
        while moving := [p for p in runs if p not in waits or any(map(queues.get, waits[p]))]:
            proc = self.rng.choice(moving)
            waits[proc] = next(runs[proc], ())
        dry = set(self.inputs)
        for _ in self.procs:
            excused = [p for p in self.procs if not waits[p] or dry & set(waits[p])]
            dry |= {channel for p in excused for way, channel in p.ends if way == "send"}
        if len(excused) < len(self.procs):
            raise Deadlock({channel for p in waits if p not in excused for channel in waits[p]})
        names = [name for name in self.channels if name.startswith("out")]
        return {c: [f"bits[{self.width}]:{value:#x}" for value in queues[c]] for c in names}


def _run(proc, queues, ticks):
    """Runs every node whose inputs are there. Yields the channels waited for when none is left."""
    state = {name: initial for name, (_, initial) in proc.state.items()}
    for _ in range(ticks):
        values = dict(state)
        while waits := _sweep(proc.nodes, values, queues):
            yield waits
        for element, value, condition in proc.updates:
            if condition is None or values[condition.name]:
                state[element.name] = values[value.name]


def _sweep(nodes, values, queues):
    waits = []
    for node in nodes:
        if node.name in values or any(given.name not in values for given in node.inputs):
            continue
        inputs = [values[given.name] for given in node.inputs]
        if callable(node.meaning):
            values[node.name] = node.meaning(*inputs)
            continue
        direction, channel, blocks = node.meaning
        fires, queue = "predicate" not in node.text or inputs[-1], queues[channel]
        if direction == "send":
            values[node.name] = queue.append(inputs[1]) if fires else None
        elif fires and blocks and not queue:
            waits.append(channel)
        else:
            values[node.name] = (queue.popleft(), True) if fires and queue else (0, False)
    return waits
