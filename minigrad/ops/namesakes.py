"""For a composite that is NumPy's function on paper, but not beside a NaN or an infinity."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import detached, dtype_of, opaque
from ..core.op import Kind
from ..core.presuming import presumed
from ..core.standin import Array
from .registry import bare

_ANSWER = bare(
    "namesake",
    lambda ours, theirs: np.copy(theirs),
    lambda g, out, ours, theirs: g,
    lambda g, out, ours, theirs: 0 * g,
    kind=Kind.ELEMENTWISE,
    tame=True,
)


def as_in(function: Callable[..., Array], result: Array, *arrays: Array, **settings: Any) -> Array:
    """`result`, with the numbers of `function(*arrays, **settings)` unless all is finite.

    The formula gives the derivatives. It gives the numbers where it can, since it batches and
    compiles.
    """
    if all(presumed(np.isfinite(x)) for x in arrays):
        return result
    theirs = opaque(function, *map(detached, arrays), **settings)
    return _ANSWER(result, theirs.astype(dtype_of(result)))
