"""minigrad: automatic differentiation and training for small models, on NumPy."""
# ruff: noqa: F401, F403

import typing as _typing

from . import nn, optim, random
from .anomaly import AnomalyError, detect_anomaly
from .checking import GradcheckError, KinkWarning, gradcheck
from .checkpoint import load, save
from .custom import primitive
from .jit import TraceError, disable_jit, jit
from .ops import *
from .random import seed
from .switches import no_grad
from .training import ConvergenceWarning, DivergenceError, FitResult, batches, fit
from .transforms import grad, gradients, hessian, hvp, jacobian, jvp, value_and_grad, vjp
from .value import Value
from .viz import draw, formula, plot_descent, plot_losses

if not _typing.TYPE_CHECKING:  # or a type checker would accept any name
    from .spellings import missing_name as __getattr__
