"""`plot_losses`: the loss curves of a fit."""

from typing import Any

import numpy as np

from ..core.extras import require


def axes_or_new(ax: Any) -> Any:
    return require("matplotlib.pyplot").subplots(layout="constrained")[1] if ax is None else ax


def plain_legend(ax: Any) -> None:
    """A legend in which a name with dollar signs is not read as maths."""
    for text in ax.legend().get_texts():
        text.set_parse_math(False)


def plot_losses(result: Any, ax: Any = None, *, label: str | None = None) -> Any:
    """The loss at each epoch of a `fit`, on a log scale where the losses are all positive.

    It takes Matplotlib axes, or makes its own, and returns them. `label` names this run among
    others on the same axes.

    >>> w = Value(0.0)
    >>> result = mg.fit(lambda: (w - 1) ** 2, mg.optim.GD([w], lr=0.1), epochs=20)
    >>> mg.plot_losses(result, label="rate 0.1").get_yscale()
    'log'
    """
    ax = axes_or_new(ax)
    style = {"marker": "o"} if len(result.losses) == 1 else {}  # a line needs two points
    if result.validation_losses:
        name = f"{label}, " if label else ""
        ax.plot(result.losses, label=f"{name}training", **style)
        ax.plot(result.validation_losses, "--", label=f"{name}validation", **style)
    else:
        ax.plot(result.losses, label=label, **style)
    positive = all(np.all(np.greater(line.get_ydata(), 0)) for line in ax.lines)
    ax.set(xlabel="epoch", ylabel="loss", yscale="log" if positive else "linear")
    ax.xaxis.set_major_locator(require("matplotlib.ticker").MaxNLocator("auto", integer=True))
    if label or result.validation_losses:
        plain_legend(ax)
    return ax
