"""One dtype for the arguments of a formula."""

from typing import Any

import numpy as np

from ..core.arrays import FLOAT32, FLOAT64, numpy_float
from ..core.reading import as_array, as_floats
from ..core.standin import Array


def common_dtype(*items: Any) -> np.dtype:
    """float32 or float64. Python's numbers do not widen it, as their logs would."""
    dtypes = [x.dtype for x in map(as_array, items) if x.__class__ not in (bool, int, float)]
    return FLOAT32 if dtypes and np.result_type(*dtypes) == FLOAT32 else FLOAT64


def in_one_dtype(*items: Any) -> list[Array]:
    """All in their common dtype."""
    arrays = [as_array(item) for item in items]
    dtype = common_dtype(*arrays)
    return [numpy_float(as_floats(x, dtype)) for x in arrays]
