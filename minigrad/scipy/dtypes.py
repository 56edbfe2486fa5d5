"""One dtype for the arguments of a formula."""

from typing import Any

import numpy as np

from ..core.arrays import FLOAT32, FLOAT64, as_array, as_floats, numpy_float
from ..core.standin import Array


def in_one_dtype(*items: Any) -> list[Array]:
    """All as float32 or all as float64. Python's numbers do not widen it, as their logs would."""
    arrays = [as_array(item) for item in items]
    dtypes = [x.dtype for x in arrays if x.__class__ not in (bool, int, float)]
    dtype = FLOAT32 if dtypes and np.result_type(*dtypes) == FLOAT32 else FLOAT64
    return [numpy_float(as_floats(x, dtype)) for x in arrays]
