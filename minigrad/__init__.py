"""minigrad: automatic differentiation and training for small models, on NumPy."""
# ruff: noqa: F401, F403

from . import nn, optim, random
from .graph import no_grad
from .ops import *
from .random import seed
from .value import Value
from .viz import draw, formula, plot_losses
