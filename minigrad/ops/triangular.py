"""Solving by a triangular matrix, on which the rules of the factorizations rest."""

import numpy as np

from ..core.arrays import as_floats, opaque
from ..core.op import unmasked
from ..core.standin import Array
from ..core.substitution import substituted
from .reading import columns_in_use, in_systems, to_solutions
from .registry import bare


def _back(g: Array, out: Array, a: Array, b: Array, lower: bool) -> list[Array]:
    g, used = unmasked(g)
    by_b = solve_triangle(a.mT, g, lower=not lower)
    return [(np.tril if lower else np.triu)(by_b @ -columns_in_use(out, used).mT), by_b]


solve_triangle = bare(
    "solve_triangle",
    lambda a, b, lower: opaque(substituted, as_floats(a), as_floats(b), lower=lower),
    _back,
    joint=True,
    reads=in_systems,
    reaches=to_solutions,
    takes_masks=True,
)
