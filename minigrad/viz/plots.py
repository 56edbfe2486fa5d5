"""Plots of training. Each takes Matplotlib axes, or makes its own, and returns them."""

from typing import Any

import numpy as np

from .extra import require


def _axes(ax: Any) -> Any:
    return require("matplotlib.pyplot").subplots(layout="constrained")[1] if ax is None else ax


def plot_losses(result: Any, ax: Any = None, *, label: str | None = None) -> Any:
    """The loss at each epoch of a `fit`, on a log scale where the losses are all positive."""
    ax = _axes(ax)
    style = {"marker": "o"} if len(result.losses) == 1 else {}  # a line needs two points
    if result.validation_losses:
        name = f"{label}, " if label else ""
        ax.plot(result.losses, label=f"{name}training", **style)
        ax.plot(result.validation_losses, "--", label=f"{name}validation", **style)
    else:
        ax.plot(result.losses, label=label, **style)
    positive = all(np.all(np.greater(line.get_ydata(), 0)) for line in ax.lines)
    ax.set(xlabel="epoch", ylabel="loss", yscale="log" if positive else "linear")
    ax.xaxis.get_major_locator().set_params(integer=True)
    if label or result.validation_losses:
        ax.legend()
    return ax
