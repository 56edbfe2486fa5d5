"""A slope that is only a convention, such as 0 for `abs` at 0, has no slope of its own."""

import numpy as np

from ..core.op import Kind
from ..core.standin import Array
from .registry import bare

_KINKED = bare(
    "kink",
    lambda slope, x, at: slope,
    lambda g, out, slope, x, at: g,
    lambda g, out, slope, x, at: g * np.where(at, np.nan, 0),
    kind=Kind.ELEMENTWISE,
    steep=True,
)


def kinked(slope: Array, x: Array, size: Array) -> Array:
    """`slope`, whose own derivative by `x` is NaN where `size` is 0."""
    if not getattr(x, "level", 0):
        return slope  # nothing will differentiate it
    return _KINKED(slope, x, at=size == 0)


def per(side: Array, radius: Array) -> Array:
    """`side / radius`, and 0 at the origin, where no direction is the right one."""
    return kinked(side / np.where(radius == 0, 1, radius), side, radius)
