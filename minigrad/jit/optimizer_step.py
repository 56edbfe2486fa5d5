"""Gives a much-used eager optimizer a compiled `step`, which makes one pass over each parameter.

The built-in rules use only arithmetic that IEEE 754 rounds exactly, and the compiler keeps to its
order, so the numbers are bit for bit those of NumPy.
"""

from collections.abc import Callable

from ..optim import Optimizer
from .function import Compiled


def compiled_step(optimizer: Optimizer) -> Callable[[], None]:
    # The last loss's graph still holds each parameter's array, so those cannot be overwritten.
    return Compiled(optimizer._step_eagerly, strict=False, reuses_values=False)


Optimizer._compile_step = compiled_step
