"""SciPy's functions with derivatives, under SciPy's names. SciPy itself loads on first use."""
# ruff: noqa: F401

import typing as _typing

from ..core import lazy as _lazy
from . import linalg, special, stats

if _typing.TYPE_CHECKING:  # these are imported at their first use
    from . import integrate, optimize
else:
    _HOMES = {"integrate": "integrate", "optimize": "optimize"}
    globals().update(_lazy.on_first_use(globals(), _HOMES))
