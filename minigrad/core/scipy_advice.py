"""For a function of SciPy's that cannot take a Value, which of ours to call."""

import contextlib
import operator
import sys
from types import FrameType

_ON_THE_WAY = ("scipy.", "numpy.", "minigrad.core", "minigrad.ops", "minigrad.engine")
_OURS = {  # where to look, by SciPy's subpackage
    "special": ["scipy.special.", ""],
    "stats": ["scipy.stats."],
    "linalg": ["scipy.linalg.", "linalg."],
    "integrate": ["scipy.integrate.", ""],
    "optimize": ["scipy.optimize."],
}
_FOR_A_SOLVER = (
    "SciPy's solvers need plain numbers, so call the solver under `with mg.no_grad():`, or freeze "
    "what the function uses: for a net, model.requires_grad_(False), and for a Value, v.detach()."
)


def instead_of_scipy(frame: FrameType | None) -> str:
    """What to write, if this frame is at work for a function of SciPy's. Otherwise nothing."""
    entry = None
    while frame and (home := frame.f_globals.get("__name__", "")).startswith(_ON_THE_WAY):
        if home.startswith("scipy.optimize"):
            return _FOR_A_SOLVER
        entry, frame = frame if home.startswith("scipy.") else entry, frame.f_back
    if entry is None:
        return ""
    home, name = entry.f_globals["__name__"], entry.f_code.co_name
    if name == "wrapper" and callable(wrapped := entry.f_locals.get("f")):  # SciPy's decorators
        home, name = wrapped.__module__, wrapped.__name__
    elif (owner := entry.f_locals.get("self")) is not None:  # such as `norm_gen`
        name = f"{type(getattr(owner, 'dist', owner)).__name__.rpartition('_')[0]}.{name}"
    for place in _OURS.get(home.partition(".")[2].partition(".")[0], ()):
        with contextlib.suppress(AttributeError):
            operator.attrgetter(place + name)(sys.modules["minigrad"])
            return f"Call minigrad.{place}{name} in place of SciPy's."
    return (
        "minigrad.scipy has the SciPy functions that take a Value. Write any other with NumPy's "
        "functions, or give it a rule with mg.primitive."
    )
