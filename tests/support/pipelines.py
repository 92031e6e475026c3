"""Writes pipelines as text, each with a twin in plain StableHLO. Every tensor has one type."""

import itertools
import random

import numpy as np

import plait
from plait.dialects import mpmd
from plait.distributed.mpmd.passes import PIPELINES
from plait.ir import verify

T = "tensor<4x4xf32>"


def on(mesh, sharding=""):
    return f'!mpmd.mesh_tensor<"{mesh}", {T}{sharding and ", sharding="}{sharding}>'


def types(values):
    return ", ".join([T] * len(values))


def topology(meshes, axes='"x"=1'):
    layouts = [axes] * meshes if isinstance(axes, str) else axes
    listed = ", ".join(f'<"m{index}": <[{layout}]>>' for index, layout in enumerate(layouts))
    return f"topology = #mpmd.topology<{listed}>"


class Body:
    """The ops of one function, written twice."""

    def __init__(self, *arguments):
        self.arguments = [f"%{name}" for name in arguments]
        self.lines, self.twin_lines = [], []
        self._numbers = itertools.count()

    def _add(self, text, twin_text=None, count=1):
        results = [f"%v{next(self._numbers)}" for _ in range(count)]
        self.lines.append(f"{', '.join(results)} = {text}")
        self.twin_lines.append(f"{', '.join(results)} = {twin_text or text}")
        return results

    def op(self, name, *operands):
        return self._add(f"stablehlo.{name} {', '.join(operands)} : {T}")[0]

    def constant(self, number):
        return self._add(f"stablehlo.constant dense<{number:.3f}> : {T}")[0]

    def broadcast(self, x):
        return self._add(f"mpmd.broadcast {x} : {T}", f"stablehlo.convert {x} : {T}")[0]

    def named(self, name, x):
        text = f'mpmd.named_tensor {x} name="{name}" : {T}'
        return self._add(text, f"stablehlo.convert {x} : {T}")[0]

    def sum(self, *parts):
        total = parts[0]
        for part in parts[1:]:
            self.twin_lines.append(
                f"%v{(n := next(self._numbers))} = stablehlo.add {total}, {part} : {T}"
            )
            total = f"%v{n}"
        text = f"mpmd.reduce<add> {', '.join(parts)} : ({types(parts)}) -> {T}"
        return self._add(text, f"stablehlo.convert {total} : {T}")[0]

    def layer(self, name, x, w, backward=False):
        """tanh(x @ w), and for a backward pass x * w too."""
        origin, count = f'"{name}"' + "(1)" * backward, 1 + backward
        signature = f"({T}, {T}) -> ({types(range(count))})"
        body = _layer_body(backward, "mpmd.return")
        text = f"mpmd.named_computation<{origin}> ({x}, {w}) {body[0]} {body[1]} : {signature}"
        results = self._add(text, f"call @layer{count}({x}, {w}) : {signature}", count)
        return results if backward else results[0]

    def call(self, counter, operands, count):
        call = f"@microbatch({', '.join(operands)})"
        signature = f"({types(operands)}) -> ({types(range(count))})"
        text = f"mpmd.call {call} {{call_counter = {counter} : ui32}} : {signature}"
        return self._add(text, f"call {call} : {signature}", count)

    def function(self, head, results, attributes="", twin=False):
        arguments = ", ".join(f"{name}: {T}" for name in self.arguments)
        lines = [*(self.twin_lines if twin else self.lines), f"return {', '.join(results)}"]
        attributes = f"attributes {{{attributes}}}" if attributes and not twin else ""
        start = f"func.func {head}({arguments}) -> ({types(results)}) {attributes} {{\n"
        return start + "\n".join(lines) + f" : {types(results)}\n}}\n"


def _layer_body(backward, terminator):
    results = ["%t", "%m"][: 1 + backward]
    return (
        f"(%a: {T}, %b: {T})",
        f"""{{
      %d = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : ({T}, {T}) -> {T}
      %t = stablehlo.tanh %d : {T}
      %m = stablehlo.multiply %a, %b : {T}
      {terminator} {", ".join(results)} : {types(results)}
    }}""",
    )


def program(main, results, meshes, assignment, schedule="None", microbatch=None):
    """The pipeline's text and its twin's. `microbatch` is a body and its results."""
    attributes = (
        f'{topology(meshes)}, plait.name_to_mesh_assignment = "{assignment}", '
        f'plait.pipeline_schedule = "{schedule}"'
    )
    texts = [main.function("public @main", results, attributes, twin) for twin in (False, True)]
    for twin in (False, True) if microbatch else ():
        texts[twin] += microbatch[0].function("private @microbatch", microbatch[1], twin=twin)
    for count in (1, 2):
        arguments, body = _layer_body(count == 2, "return")
        texts[1] += (
            f"func.func private @layer{count}{arguments} -> ({types(range(count))}) {body}\n"
        )
    return texts


def training(meshes, microbatches, schedule, chunks=1):
    """Forward and backward layers, with the loss, the sums and the update left unassigned."""
    stages = range(meshes * chunks)
    names = [f"w{s}" for s in stages]
    step = Body("x", "y", *names, "loss", *(f"g{s}" for s in stages))
    flow = ["%x"]
    for s in stages:
        flow.append(step.layer(f"layer{s}", flow[-1], f"%w{s}"))
    error = step.op("subtract", flow[-1], "%y")
    sums = [step.op("add", "%loss", step.op("multiply", error, error))]
    for s in reversed(stages):
        error, gradient = step.layer(f"layer{s}", error, flow[s + 1], backward=True)
        sums.insert(1, step.op("add", f"%g{s}", gradient))
    main = Body(*(f"{name}{i}" for i in range(microbatches) for name in "xy"), *names)
    weights, totals = main.arguments[-len(names) :], [main.constant(0) for _ in sums]
    for i in range(microbatches):
        totals = main.call(i, [f"%x{i}", f"%y{i}", *weights, *totals], len(sums))
    steps = [main.op("multiply", total, main.constant(0.125)) for total in totals[1:]]
    results = [
        totals[0],
        *(main.op("subtract", *pair) for pair in zip(weights, steps, strict=True)),
    ]
    assignment = ",".join(f"layer{s}@m{s % meshes}/{s}" for s in stages)
    return program(main, results, meshes, assignment, schedule, (step, sums))


def random_program(seed):
    """Layers on random meshes, among unassigned ops that each have a mesh they can run on."""
    rng, meshes, main = random.Random(seed), 3, Body("a0", "a1", "a2")
    homes = dict.fromkeys(main.arguments)  # None for a value that can be made anywhere.
    sendable, places = list(homes), []

    def usable(mesh):
        return rng.choice([v for v, home in homes.items() if home in (mesh, None)][-4:])

    for index in range(rng.randrange(2, 16)):
        mesh, choice = rng.randrange(meshes), rng.choice("LLLLBBUCSNR")
        x, y, home = usable(mesh), usable(mesh), None
        if choice == "L" or index == 0:
            value, home = main.layer(f"n{index}", rng.choice(sendable[-3:]), y), mesh
        elif choice == "N":
            value, home = main.named(f"n{index}", rng.choice(sendable[-3:])), mesh
        elif choice == "B":
            value = main.op(rng.choice(["subtract", "multiply"]), x, y)
            home = homes[x] if homes[y] is None else homes[y]
        elif choice == "U":
            value, home = main.op("sine", x), homes[x]
        elif choice == "C":
            value = main.constant(rng.random())
        elif choice == "S":
            value = main.broadcast(rng.choice(list(homes)))
        else:
            value = main.sum(*rng.choices(list(homes), k=3))
        if choice in "LN" or index == 0:
            sendable.append(value)
            places.append(f"n{index}@m{mesh}")
        homes[value] = home
    results = [value, *rng.choices(list(homes), k=rng.randrange(4))]
    return program(main, results, meshes, ",".join(places))


def transformed(module, *passes):
    """The module after each pass, which must leave it valid and fit to be printed and read."""
    for name in passes or PIPELINES:
        verify(module := plait.transform(module, name))
        plait.parse(str(module))
    return module


def inputs_for(module):
    rng = np.random.default_rng(0)
    arguments = module.entry().type.arguments
    return [rng.normal(0, 0.5, type.shape).astype(np.float32) for type in arguments]


def assert_same_results(module, twin_text, backend="interpreter"):
    inputs = inputs_for(module)
    expected = plait.compile(plait.parse(twin_text), "interpreter")(*inputs)
    results = plait.compile(module, backend)(*inputs)
    np.testing.assert_allclose(results, expected, rtol=1e-4, atol=1e-5)
    for first, second in itertools.combinations([*results, *inputs], 2):
        assert not np.shares_memory(first, second)


def fragments(module):
    return [op for op in module.entry().body.ops if op.kind in mpmd.FRAGMENTS]


def transfers(module):
    return [op for op in module.entry().body.ops if op.kind is mpmd.TRANSFER]


def outline(module):
    """For each op of main, its origins joined by +, `?` if it has none, or `>` for a transfer."""
    return " ".join(
        ">" if op.kind is mpmd.TRANSFER else "+".join(o.name for o in op["origin"]) or "?"
        for op in module.entry().body.ops
    )
