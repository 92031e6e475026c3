"""Values with Python's operators, so that a derivative reads like its formula."""

from __future__ import annotations

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Kind, OpDef, Value
from plait.records import record


@record
class Term:
    """Arithmetic on terms adds ops to `builder`. A number stands for a tensor full of it."""

    builder: TensorBuilder
    value: Value

    def wrap(self, value: Value) -> Term:
        return Term(self.builder, value)

    def like(self, other: Term | complex) -> Term:
        if isinstance(other, Term):
            return other
        return self.wrap(self.builder.full(self.value.tensor, other))

    def apply(self, kind: OpDef, *others: Term | complex) -> Term:
        operands = [self.like(other).value for other in others]
        return self.wrap(self.builder.apply(kind, self.value, *operands))

    def __add__(self, other: Term | complex) -> Term:
        return self.apply(hlo.ADD, other)

    def __sub__(self, other: Term | complex) -> Term:
        return self.apply(hlo.SUBTRACT, other)

    def __mul__(self, other: Term | complex) -> Term:
        return self.apply(hlo.MULTIPLY, other)

    def __truediv__(self, other: Term | complex) -> Term:
        return self.apply(hlo.DIVIDE, other)

    def __rsub__(self, other: complex) -> Term:
        return self.like(other) - self

    def __neg__(self) -> Term:
        return self.apply(hlo.NEGATE)

    def __and__(self, other: Term) -> Term:
        return self.apply(hlo.AND, other)

    def __or__(self, other: Term) -> Term:
        return self.apply(hlo.OR, other)

    def __matmul__(self, other: Term) -> Term:
        batch = range(self.value.tensor.rank - 2)
        summed = [len(batch) + 1], [len(batch)]
        return self.wrap(self.builder.dot(self.value, other.value, summed, (batch, batch)))

    def compare(self, direction: str, other: Term | complex) -> Term:
        return self.wrap(self.builder.compare(direction, self.value, self.like(other).value))

    def where(self, condition: Term, otherwise: Term | complex = 0) -> Term:
        other = self.like(otherwise).value
        return self.wrap(self.builder.select(condition.value, self.value, other))

    def nonzero(self) -> Term:
        """With ones in place of zeros, for a quotient or a logarithm that is not then used."""
        return self.where(self.compare("NE", 0), 1)

    def typed_as(self, other: Term) -> Term:
        return self.wrap(self.builder.convert(self.value, other.value.tensor.element))

    @property
    def is_complex(self) -> bool:
        return self.value.tensor.element.kind is Kind.COMPLEX

    @property
    def real(self) -> Term:
        return self.apply(hlo.REAL) if self.is_complex else self

    @property
    def imag(self) -> Term:
        return self.apply(hlo.IMAG)

    def conj(self) -> Term:
        return self.real.apply(hlo.COMPLEX, -self.imag) if self.is_complex else self

    def transpose(self) -> Term:
        """Of each matrix, which lies in the last two dimensions."""
        *batch, rows, columns = range(self.value.tensor.rank)
        return self.wrap(self.builder.transpose(self.value, (*batch, columns, rows)))

    def adjoint(self) -> Term:
        return self.transpose().conj()
