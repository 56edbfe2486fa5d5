"""The path of a fit: where the parameters stood at the start, and after every step."""

import math

import numpy as np

from ..core.memory import fits_in_memory
from ..core.standin import Array
from ..engine.value import Value


def place_of(params: list[Value]) -> Array:
    """All the parameters' entries, as one row."""
    return np.concatenate([np.reshape(param.snapshot(), (1, param.size)) for param in params], 1)


class Path:
    """Room for a run of up to so many steps.

    Native code makes many steps before it comes back. So each step pushes its place on to the end
    of `trail`, a Value with a few rows, and the path takes them from there.
    """

    def __init__(self, params: list[Value], trail: Value, steps: int) -> None:
        self.params, start = list(params), place_of(params)
        if not fits_in_memory(2 * (size := (steps + 1) * start.nbytes)):
            raise MemoryError(
                f"keep_path=True would need {size / 1e9:,.1f} GB, which is too much of this "
                f"machine's memory, for {steps:,} steps of {start.size:,} numbers: use fewer "
                "epochs or a larger batch_size, or copy only what you need in a callback"
            )
        self.rows = np.empty((steps + 1, start.size), start.dtype)
        self.count = 0
        self.add(start)
        # Each step copies the trail, and a short one brings native code back often. This balances.
        self.trail_length = 1 + math.isqrt(2**17 // max(start.size, 1))
        trail.assign(np.zeros((self.trail_length, start.size), start.dtype))

    def add(self, rows: np.ndarray) -> None:
        self.rows[self.count : self.count + len(rows)] = rows
        self.count += len(rows)

    def by_parameter(self) -> list[np.ndarray]:
        ends = np.cumsum([param.size for param in self.params])
        return [
            part.reshape(self.count, *param.shape).astype(param.dtype, copy=False)
            for param, part in zip(self.params, np.split(self.rows[: self.count], ends, axis=1))
        ]
