"""minigrad: automatic differentiation and training for small models, on NumPy."""
# ruff: noqa: F401, F403

import typing as _typing

from . import nn, optim, random, scipy
from .core import advice as _advice
from .core.modes import no_grad
from .engine.anomaly import AnomalyError, detect_anomaly
from .engine.value import Value
from .exporting import export
from .jit import TraceError, disable_jit, jit
from .ops import *
from .random import seed
from .training import ConvergenceWarning, DivergenceError, FitResult, batches, fit
from .training.checkpoint import load, save
from .transforms.checking import GradcheckError, KinkWarning, gradcheck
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
from .transforms.looping import scan, while_loop
from .transforms.primitive import primitive
from .transforms.stopping import stop_gradient
from .transforms.vmap import vmap
from .viz import animate_descent, draw, formula, plot_boundary, plot_descent, plot_losses

if not _typing.TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = _advice.missing_names(globals())
