"""`fit`: the training loop, with its batches, stopping rules and errors."""

from .data import batches
from .loop import FitResult, fit
from .steps import DivergenceError

__all__ = ["DivergenceError", "FitResult", "batches", "fit"]
