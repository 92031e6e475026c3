"""Turns an elementwise workload into a loop for numba and into expressions for numexpr."""

import functools

import numpy as np

ELEMENTWISE = {"axpy_chain", "black_scholes", "haversine_f64", "gelu", "int_hash"}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**", "gt": ">"}
_OPERATORS |= {"xor": "^", "and": "&", "rshift": ">>"}


class Recorder:
    """A namespace that writes down each operation as a line, `v3 = v1 * c0`."""

    def __init__(self, dtype):
        self.dtype, self.lines, self.constants = dtype, {}, {}

    def __getattr__(self, name):
        return functools.partial(self.record, name.replace("asin", "arcsin"))

    def record(self, operation, *operands):
        name = f"v{len(self.lines)}"
        self.lines[name] = operation, [self.spell(x, operation) for x in operands]
        return Name(self, name)

    def spell(self, operand, operation):
        if isinstance(operand, Name):
            return operand.text
        if operation == "**":
            return str(operand)
        name = f"c{len(self.constants)}"
        self.constants[name] = self.dtype.type(operand)  # A bare number would widen float32.
        return name


class Name:
    def __init__(self, recorder, text):
        self.recorder, self.text = recorder, text


for _name, _sign in _OPERATORS.items():
    setattr(Name, f"__{_name}__", lambda a, b, sign=_sign: a.recorder.record(sign, a, b))
    setattr(Name, f"__r{_name}__", lambda a, b, sign=_sign: a.recorder.record(sign, b, a))


def _recorded(function, count, dtype):
    recorder = Recorder(dtype)
    results = function(recorder, *[Name(recorder, f"x{n}") for n in range(count)])
    return recorder, [x.text for x in (results if isinstance(results, tuple) else (results,))]


def _spelled(operation, operands):
    if operation.isalnum():
        return f"{operation}({', '.join(operands)})"
    return f"({f' {operation} '.join(operands)})"


def _on_first_call(build):
    def compile(function):
        built = functools.cache(
            lambda count, dtype: build(*_recorded(function, count, dtype), count)
        )
        return lambda *arrays: built(len(arrays), arrays[0].dtype)(*arrays)

    return compile


@_on_first_call
def with_numexpr(recorder, results, count):
    import numexpr

    texts = {}
    for name, (operation, operands) in recorder.lines.items():
        texts[name] = _spelled(operation, [texts.get(x, x) for x in operands])

    def run(*arrays):
        names = recorder.constants | {f"x{n}": array for n, array in enumerate(arrays)}
        return [numexpr.evaluate(texts[result], names) for result in results]

    return run


@_on_first_call
def with_numba(recorder, results, count):
    import numba

    inputs, outputs = [f"a{n}" for n in range(count)], [f"r{n}" for n in range(len(results))]
    body = [f"x{n} = a{n}[i]" for n in range(count)]
    for name, (operation, operands) in recorder.lines.items():
        value = _spelled(operation, operands)
        body.append(f"{name} = {value if operation == '>' else f'same({value})'}")
    body += [f"r{n}[i] = {result}" for n, result in enumerate(results)]
    head = f"def loop({', '.join(inputs + outputs)}):\n for i in prange(a0.size):"
    names = {
        name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "arcsin")
    }
    names |= recorder.constants | {"prange": numba.prange, "same": recorder.dtype.type}
    names["where"] = numba.njit(lambda condition, a, b: a if condition else b)
    exec("\n  ".join([head, *body]), names)
    loop = numba.njit(names["loop"], parallel=True, error_model="numpy")

    def run(*arrays):
        made = [np.empty_like(arrays[0]) for _ in results]
        loop(*arrays, *made)
        return made

    return run
