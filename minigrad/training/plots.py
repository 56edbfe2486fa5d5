"""`plot_losses`: the loss curves of a fit."""

from typing import Any

import numpy as np

from ..core.extras import require


def axes_or_new(ax: Any) -> Any:
    return require("matplotlib.pyplot").subplots(layout="constrained")[1] if ax is None else ax


def plain_legend(ax: Any, lines: list[Any] | None = None) -> None:
    """A legend in which a name with dollar signs is not read as maths."""
    place = {} if lines is None else {"handles": lines, "loc": "center right"}
    for text in ax.legend(**place).get_texts():
        text.set_parse_math(False)


def _twin_of(ax: Any) -> Any:
    """The axes with a scale on the right, which every run on these axes shares."""
    others = [other for other in ax.get_shared_x_axes().get_siblings(ax) if other is not ax]
    same_place = (x for x in others if x.get_label() == f"metrics of {id(ax)}")
    return next(same_place, None) or ax.twinx(label=f"metrics of {id(ax)}")


def plot_losses(result: Any, ax: Any = None, *, label: str | None = None) -> Any:
    """The loss at each epoch of a `fit`, on a log scale where the losses are all positive.

    It takes Matplotlib axes, or makes its own, and returns them. `label` names this run among
    others on the same axes. Metrics are dotted, and have a scale of their own on the right.

    >>> w = Value(0.0)
    >>> result = mg.fit(lambda: (w - 1) ** 2, mg.optim.GD([w], lr=0.1), epochs=20)
    >>> mg.plot_losses(result, label="rate 0.1").get_yscale()
    'log'
    """
    ax = axes_or_new(ax)
    style = {"marker": "o"} if len(result.losses) == 1 else {}  # a line needs two points
    name = f"{label}, " if label else ""
    if result.validation_losses:
        ax.plot(result.losses, label=f"{name}training", **style)
        ax.plot(result.validation_losses, "--", label=f"{name}validation", **style)
    else:
        ax.plot(result.losses, label=label or ("loss" if result.metrics else None), **style)
    positive = all(np.all(np.greater(line.get_ydata(), 0)) for line in ax.lines)
    ax.set(xlabel="epoch", ylabel="loss", yscale="log" if positive else "linear")
    ax.xaxis.set_major_locator(require("matplotlib.ticker").MaxNLocator("auto", integer=True))
    if result.metrics:
        twin = _twin_of(ax)
        for key, figures in result.metrics.items():
            colour = f"C{9 - len(twin.lines) % 10}"  # from the end, as the losses start at C0
            twin.plot(figures, ":", color=colour, linewidth=2, label=f"{name}{key}", **style)
        twin.set_ylabel(", ".join(map(str, result.metrics)), parse_math=False)
        plain_legend(ax, [*ax.get_legend_handles_labels()[0], *twin.lines])
    elif label or result.validation_losses:
        plain_legend(ax)
    return ax
