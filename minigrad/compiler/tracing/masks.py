"""Assignment through a traced boolean mask, which needs no shape that depends on the numbers."""

from typing import Any

import numpy as np

from ...core import arrays
from ..ir import BOOL
from .tracer import Tracer, actual_of


def filled(x: Any, mask: Any, entry: Any) -> Any:
    """`x` after `x[mask] = entry`, or None unless that is one entry for a traced mask."""
    if type(mask) is not Tracer or mask.dtype != BOOL or np.ndim(entry) or not mask.shape:
        return None
    actual = arrays.put(*actual_of((x, mask, entry)))  # which raises what NumPy would
    if type(entry) is not Tracer:
        entry = arrays.put(np.empty((), actual.dtype), ..., entry)
    mask = mask.reshape(mask.shape + (1,) * (actual.ndim - mask.ndim))
    return np.where(mask, entry.astype(actual.dtype), x)
