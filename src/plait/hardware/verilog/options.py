"""What a user can ask of the Verilog."""

from __future__ import annotations

import math
from numbers import Integral, Real

from plait.errors import PlaitTypeError, PlaitValueError
from plait.hardware.schedule import MAX_STAGES, Goal
from plait.records import record


@record
class VerilogOptions:
    """`plait.verilog` says what each means."""

    stages: int = 0
    name: str | None = None
    period: float | None = None
    valid: bool = False
    stall: bool = False
    reset: bool = False
    assertions: bool = True
    testbench: bool = False
    optimize: bool = False

    def __post_init__(self) -> None:
        stages, period = self.stages, self.period
        if not isinstance(stages, Integral) or not 0 <= int(stages) <= MAX_STAGES:
            message = f"stages must be an integer from 0 to {MAX_STAGES}, not {stages!r}"
            raise PlaitValueError(message)
        if period is not None and not (isinstance(period, Real) and 0 < float(period) < math.inf):
            raise PlaitValueError(f"period must be a positive count of gate delays, not {period!r}")
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise PlaitTypeError(f"name must be a string that is not empty, not {self.name!r}")

    @property
    def goal(self) -> Goal:
        return Goal(int(self.stages), None if self.period is None else float(self.period))
