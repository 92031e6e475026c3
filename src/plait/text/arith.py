"""torch-mlir leaves some tensors as `arith.constant`, which is read as StableHLO's constant."""

from plait.dialects import stablehlo as hlo
from plait.text.syntax import Dialect

DIALECT = Dialect({"arith.constant": hlo.CONSTANT}, {})
