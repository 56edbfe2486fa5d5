"""Seeing the maths: the graph as a picture, a derivative as a formula, a descent as a plot."""

from ..training.plots import plot_losses
from .descent import plot_descent
from .drawing import Drawing, draw
from .formulas import formula

__all__ = ["Drawing", "draw", "formula", "plot_descent", "plot_losses"]
