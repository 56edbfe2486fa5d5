"""Optimizers, and schedules for their learning rates."""
# ruff: noqa: F401

from . import lr_scheduler
from .lbfgs import LBFGS
from .lr_scheduler import CosineAnnealingLR, ExponentialLR, Schedule, StepLR
from .optimizer import Optimizer
from .rules import GD, SGD, Adam, AdamW, MiniBatchGD, Momentum, RMSprop
