"""Reads the arguments that all the solvers share."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ...core.reading import as_floats
from ...core.standin import Array


def doubles(x: Any) -> Array:
    """Any numbers as float64, in which SciPy's solvers work too."""
    return as_floats(x, np.float64)


def refuse_others(solver: str, others: Collection[str]) -> None:
    """Raise for the first of SciPy's arguments that a solver lacks, and say what to do."""
    for name in others:
        remedy = next((text for key, text in _REMEDIES.items() if name in key), "leave it out")
        raise TypeError(f"{solver} does not support `{name}`: {remedy}")


def check_method(solver: str, method: Any, names: Collection[str]) -> None:
    if str(method).lower() not in map(str.lower, names):
        raise ValueError(f"{solver} does not support method={method!r}: choose from {list(names)}")


_REMEDIES = {
    ("jac", "hess", "hessp", "Dfun"): "leave it out, as the derivatives are found for you",
    ("bounds", "constraints"): "search over numbers that need none, such as a logarithm",
    ("dense_output",): "list the times that you need in `t_eval`",
    ("events",): "end `t_span` at the event, whose time optimize.root can find",
    ("gtol", "ftol", "xtol"): "give `tol`",
}
