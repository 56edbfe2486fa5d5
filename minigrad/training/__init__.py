"""`fit`: the training loop, with its batches, stopping rules and errors."""

from .data import batches
from .loop import fit
from .result import FitResult
from .steps import DivergenceError
from .verdict import ConvergenceWarning

__all__ = ["ConvergenceWarning", "DivergenceError", "FitResult", "batches", "fit"]
