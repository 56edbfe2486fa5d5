"""Optimizers, and schedules for their learning rates."""
# ruff: noqa: F401

import typing as _typing

from ..core import advice as _advice
from . import lr_scheduler
from .lbfgs import LBFGS
from .lr_scheduler import (
    CosineAnnealingLR,
    ExponentialLR,
    OneCycleLR,
    ReduceLROnPlateau,
    Schedule,
    StepLR,
)
from .optimizer import Optimizer
from .rules import GD, SGD, Adadelta, Adagrad, Adam, AdamW, MiniBatchGD, Momentum, RMSprop

if not _typing.TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = _advice.missing_names(globals())
