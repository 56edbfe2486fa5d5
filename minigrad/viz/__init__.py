"""Seeing the maths: the graph as a picture, a derivative as a formula, a descent as a plot."""

from ..training.plots import plot_losses
from .boundary import plot_boundary
from .descent import animate_descent, plot_descent
from .drawing import Drawing, draw
from .formulas import formula

__all__ = [
    "Drawing",
    "animate_descent",
    "draw",
    "formula",
    "plot_boundary",
    "plot_descent",
    "plot_losses",
]
