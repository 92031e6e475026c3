"""The real Shardy as a judge, random sharded programs to ask it about, and ways to compare."""

import functools
import hashlib
import random
from collections import Counter

import numpy as np

import plait
from plait.dialects import func, sdy
from plait.dialects import stablehlo as hlo
from plait.interp import interpret
from plait.ir import Builder, Rebuilder, verify

MESH = 'sdy.mesh @m = <["a"=2, "b"=2, "c"=4]>\n'
T = "tensor<8x8xf32>"


def sharded(dims):
    """The attributes of an argument or a function's result."""
    return f"{{sdy.sharding = #sdy.sharding<@m, {dims}>}}"


def per_value(*dims):
    """The attributes of an op."""
    entries = ", ".join(f"<@m, {each}>" for each in dims)
    return f"{{sdy.sharding = #sdy.sharding_per_value<[{entries}]>}}"


def run(text, *passes):
    """The module after plait's passes, checked by printing it and reading it back."""
    module = plait.transform(plait.parse(text), *passes)
    verify(module)
    plait.parse(str(module))
    return module


def layouts(module, function="main"):
    """For each named value that has a sharding, its dimensions as text."""
    found = sdy.value_shardings(module.functions[function])
    return {v.name: f"[{', '.join(map(str, s.dims))}]" for v, s in found.items() if v.name}


def count(module, kind):
    return sum(op.kind is kind for op in module.walk())


@functools.cache
def _context():
    from jax._src.interpreters import mlir

    context = mlir.make_ir_context()
    context.enable_multithreading(False)
    return context


def shardy(text, pipeline):
    """What the Shardy inside jaxlib makes of a module."""
    from jaxlib.mlir import ir, passmanager

    module = ir.Module.parse(text, _context())
    passmanager.PassManager.parse(f"builtin.module({pipeline})", _context()).run(module.operation)
    return str(module)


def dataflow(module):
    """The ops that `main` runs, each with its attributes and with all that it is computed from.

    Names, the order of ops and duplicate functions make no difference.
    """
    lines = Counter()
    _digest_function(module, module.functions["main"], lines)
    return lines


def _digest_function(module, function, lines):
    signature = [
        [sorted((position, _said(a)) for position, a in attributes.items() if _said(a))]
        for attributes in (function.argument_attributes, function.result_attributes)
    ]
    lines[str(signature)] += 1
    return signature, _digest_region(module, function.body, {}, lines)


def _digest_region(module, region, digests, lines, depth=0):
    digests.update({value: (depth, i) for i, value in enumerate(region.arguments)})
    for op in region.ops:
        inner = [_digest_region(module, r, digests, lines, depth + 1) for r in op.regions]
        if op.kind is func.CALL:
            inner.append(_digest_function(module, module.functions[op["callee"].name], lines))
        line = f"{op.kind} {_said(op.attributes)} {op.types}"
        digest = hashlib.sha1(repr([line, inner, [digests[v] for v in op.operands]]).encode())
        digests.update({value: (digest.hexdigest(), i) for i, value in enumerate(op.results)})
        lines[f"{line} {digest.hexdigest()[:8]}"] += 1
    return [digests[value] for value in region.results]


def _said(attributes):
    shown = {
        name: [str(item) for item in value] if isinstance(value, tuple) else str(value)
        for name, value in attributes.items()
        if name != "callee"
    }
    return sorted(shown.items())


class RandomProgram:
    """A program on 8x8 tensors whose few shardings are likely to conflict."""

    def __init__(self, seed, *, control_flow=True, priorities=False):
        self.random = random.Random(seed)
        self.priorities = priorities
        self.makers = [name for name in dir(self) if name.startswith("_op_")]
        self.makers += [n for n in dir(self) if n.startswith("_nest_")] if control_flow else []
        self.serial = 0
        self.callees = []
        arguments = [self._name() for _ in range(3)]
        body, results = self._body(arguments, 9, depth=0)
        parameters = ", ".join(f"{name}: {T} {self._maybe(sharded, 0.6)}" for name in arguments)
        outputs = ", ".join(f"{T} {self._maybe(sharded, 0.3)}" for _ in results)
        self.text = (
            f"{MESH}func.func @main({parameters}) -> ({outputs}) {{\n{body}\n"
            f"return {', '.join(results)} : {', '.join([T] * len(results))}\n}}\n"
            + "".join(self.callees)
        )

    def _name(self):
        self.serial += 1
        return f"%v{self.serial}"

    def _dims(self):
        axes = ['"a"', '"b"', self.random.choice(['"c"', '"c"', '"c":(1)2', '"c":(2)2'])]
        self.random.shuffle(axes)
        dims = []
        for _ in range(2):
            parts = [axes.pop() for _ in range(min(len(axes), self.random.choice([0, 1, 1, 2])))]
            parts += ["?"] * (self.random.random() < 0.6)
            priority = self.random.choice(["", "p0", "p1", "p2"]) if self.priorities else ""
            dims.append("{" + ", ".join(parts) + "}" + (priority if parts else ""))
        return f"[{', '.join(dims)}]"

    def _maybe(self, write, chance):
        return write(self._dims()) if self.random.random() < chance else ""

    def _body(self, values, length, depth):
        """Ops, and the values that no op uses."""
        values, unused, lines = list(values), [], []
        for _ in range(length):
            x, y = self.random.choice(values[-3:]), self.random.choice(values)
            maker = self.random.choice([m for m in self.makers if depth < 2 or "_op_" in m])
            result = self._name()
            lines.append(getattr(self, maker)(result, x, y, depth + 1))
            unused = [v for v in unused if v not in lines[-1].replace(",", " ").split()]
            values.append(result)
            unused.append(result)
        return "\n".join(lines), unused

    def _inner(self, argument, depth):
        """Ops, and one value that depends on all of them."""
        body, (result, *others) = self._body([argument], 2, depth)
        for other in others:
            result, earlier = self._name(), result
            body += f"\n{result} = stablehlo.add {earlier}, {other} : {T}"
        return body, result

    def _op_add(self, r, x, y, depth):
        return f"{r} = stablehlo.add {x}, {y} {self._maybe(per_value, 0.2)} : {T}"

    def _op_tanh(self, r, x, y, depth):
        return f"{r} = stablehlo.tanh {x} {self._maybe(per_value, 0.2)} : {T}"

    def _op_dot(self, r, x, y, depth):
        dims = f"contracting_dims = [1] x [{self.random.randrange(2)}]"
        return f"{r} = stablehlo.dot_general {x}, {y}, {dims} : ({T}, {T}) -> {T}"

    def _op_transpose(self, r, x, y, depth):
        return f"{r} = stablehlo.transpose {x}, dims = [1, 0] : ({T}) -> {T}"

    def _op_reshape(self, r, x, y, depth):
        other = f"tensor<{self.random.choice(['64', '2x32', '4x4x4', '16x4'])}xf32>"
        return (
            f"{r}a = stablehlo.reshape {x} : ({T}) -> {other}\n"
            f"{r} = stablehlo.reshape {r}a : ({other}) -> {T}"
        )

    def _op_sum(self, r, x, y, depth):
        summed, kept = self.random.randrange(2), self.random.randrange(2)
        return (
            f"{r}z = stablehlo.constant dense<0.0> : tensor<f32>\n"
            f"{r}a = stablehlo.reduce( {x} init: {r}z) applies stablehlo.add across "
            f"dimensions = [{summed}] : ({T}, tensor<f32>) -> tensor<8xf32>\n"
            f"{r} = stablehlo.broadcast_in_dim {r}a, dims = [{kept}] : (tensor<8xf32>) -> {T}"
        )

    def _op_splice(self, r, x, y, depth):
        half = "tensor<4x8xf32>"
        return (
            f"{r}a = stablehlo.slice {x} [0:4, 0:8] : ({T}) -> {half}\n"
            f"{r}b = stablehlo.slice {y} [4:8, 0:8] : ({T}) -> {half}\n"
            f"{r} = stablehlo.concatenate {r}a, {r}b, dim = 0 : ({half}, {half}) -> {T}"
        )

    def _op_constant(self, r, x, y, depth):
        return f"{r} = stablehlo.constant dense<0.5> : {T}"

    def _op_constraint(self, r, x, y, depth):
        return f"{r} = sdy.sharding_constraint {x} <@m, {self._dims()}> : {T}"

    def _op_barrier(self, r, x, y, depth):
        direction = self.random.choice(["NONE", "FORWARD", "BACKWARD"])
        return f"{r} = sdy.propagation_barrier {x} allowed_direction={direction} : {T}"

    def _nest_call(self, r, x, y, depth):
        if not self.callees or depth > 1 or self.random.random() < 0.5:
            argument = self._name()
            body, result = self._inner(argument, depth)
            head = f"func.func private @f{len(self.callees)}({argument}: {T}) -> {T}"
            self.callees.append(f"{head} {{\n{body}\nreturn {result} : {T}\n}}\n")
        return f"{r} = func.call @f{len(self.callees) - 1}( {x} ) : ({T}) -> {T}"

    def _nest_loop(self, r, x, y, depth):
        carried, index = self._name(), "tensor<i32>"
        body, result = self._inner(carried, depth)
        return f"""{r}o = stablehlo.constant dense<1> : {index}
            {r}, {r}n = stablehlo.while({carried} = {x} , {r}i = {r}o) : {T}, {index} cond {{
              {r}l = stablehlo.constant dense<3> : {index}
              {r}c = stablehlo.compare LT, {r}i, {r}l : ({index}, {index}) -> tensor<i1>
              stablehlo.return {r}c : tensor<i1>
            }} do {{
              {body}
              {r}j = stablehlo.add {r}i, {r}i : {index}
              stablehlo.return {result}, {r}j : {T}, {index}
            }}"""


class _WithoutShardings(Rebuilder):
    def visit(self, op, operands):
        if op.kind in sdy.IDENTITIES:
            return operands
        if op.kind is sdy.SHARDING_GROUP:
            return ()
        if op.kind is sdy.NAMED_COMPUTATION:
            return self.inline(op.regions[0], operands)
        if op.kind is sdy.CONSTANT:
            return self.builder.create(hlo.CONSTANT, (), {"value": op["value"]})
        return self.keep(op, operands)


def values_of(module):
    """What `main` gives for seeded inputs, on one device."""
    module = module.map_bodies(_WithoutShardings(Builder()).region)
    rng = np.random.default_rng(0)
    main = module.functions["main"]
    inputs = [rng.uniform(-0.3, 0.3, v.shape).astype(np.float32) for v in main.body.arguments]
    return interpret(module, main, inputs)


def main(parameters, body, returned="", results=None, rest=""):
    """The text of a module. `parameters` maps names to dimensions, or to None for no sharding."""
    written = [f"%{name}: {T} {sharded(dims) if dims else ''}" for name, dims in parameters.items()]
    arity = len(returned.split())
    outputs = [f"{T} {sharded(dims) if dims else ''}" for dims in results or [None] * arity]
    ending = f"{', '.join(returned.split())} : {', '.join([T] * arity)}" if arity else ""
    return (
        f"{MESH}func.func @main({', '.join(written)}) -> ({', '.join(outputs)}) {{\n"
        f"{body}\nreturn {ending}\n}}\n{rest}"
    )
