"""minigrad: automatic differentiation and training for small models, on NumPy."""
# ruff: noqa: F401, F403

import typing as _typing

from . import random, scipy
from .core import lazy as _lazy
from .core.modes import no_grad
from .engine.anomaly import AnomalyError, detect_anomaly
from .engine.value import Value
from .jit import TraceError, disable_jit, jit
from .ops import *
from .random import seed
from .transforms.derivatives import (
    grad,
    gradients,
    hessian,
    hvp,
    jacobian,
    jvp,
    value_and_grad,
    vjp,
)
from .transforms.primitive import primitive
from .transforms.stopping import stop_gradient
from .transforms.vmap import vmap

if _typing.TYPE_CHECKING:  # these are imported at their first use
    from . import nn, optim
    from .exporting import export
    from .training import ConvergenceWarning, DivergenceError, FitResult, batches, fit
    from .training.checkpoint import load, save
    from .transforms.checking import GradcheckError, KinkWarning, gradcheck
    from .transforms.looping import scan, while_loop
    from .viz import animate_descent, draw, formula, plot_boundary, plot_descent, plot_losses
else:
    _HOMES = {
        "nn": "nn",
        "optim": "optim",
        "exporting": "export",
        "training": "training ConvergenceWarning DivergenceError FitResult batches fit",
        "training.checkpoint": "load save",
        "transforms.checking": "GradcheckError KinkWarning gradcheck",
        "transforms.looping": "scan while_loop",
        "viz": "viz animate_descent draw formula plot_boundary plot_descent plot_losses",
    }
    globals().update(_lazy.on_first_use(globals(), _HOMES))
