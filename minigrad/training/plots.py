"""`plot_losses`: the loss curves of a fit."""

from typing import Any

import numpy as np

from ..core.extras import require
from ..engine.value import Value


def axes_or_new(ax: Any) -> Any:
    if isinstance(ax, str):
        raise TypeError(f"expected Matplotlib axes here: for a name, write label={ax!r}")
    return require("matplotlib.pyplot").subplots(layout="constrained")[1] if ax is None else ax


def plain_legend(ax: Any, lines: list[Any] | None = None, **style: Any) -> None:
    """A legend in which a name with dollar signs is not read as maths."""
    place = {"loc": "best"} if lines is None else {"handles": lines, "loc": "center right"}
    for text in ax.legend(**place, **style).get_texts():
        text.set_parse_math(False)


def _twin_of(ax: Any) -> Any:
    """The axes with a scale on the right, which every run on these axes shares."""
    others = [other for other in ax.get_shared_x_axes().get_siblings(ax) if other is not ax]
    same_place = (x for x in others if x.get_label() == f"metrics of {id(ax)}")
    return next(same_place, None) or ax.twinx(label=f"metrics of {id(ax)}")


def _numbers(losses: Any) -> list[float]:
    try:
        if not isinstance(losses, (str, dict)):
            return [float(x.item() if isinstance(x, Value) else x) for x in losses]
    except (TypeError, ValueError):
        pass
    raise TypeError("plot_losses takes the result of fit, or a list with one number for each loss")


def plot_losses(result: Any, ax: Any = None, *, label: str | None = None) -> Any:
    """The loss at each epoch of a `fit`, on a log scale where the losses are all positive.

    In place of the result of `fit`, it takes a list of the losses from a loop of your own.
    It takes Matplotlib axes, or makes its own, and returns them. `label` names this run among
    others on the same axes. Metrics are dotted, and have a scale of their own on the right.

    >>> w = Value(0.0)
    >>> result = mg.fit(lambda: (w - 1) ** 2, mg.optim.GD([w], lr=0.1), epochs=20)
    >>> mg.plot_losses(result, label="rate 0.1").get_yscale()
    'log'
    """
    ax = axes_or_new(ax)
    is_a_fit = hasattr(result, "validation_losses")
    losses = result.losses if is_a_fit else _numbers(result)
    held_out, metrics = (result.validation_losses, result.metrics) if is_a_fit else ([], {})
    style = {"marker": "o"} if len(losses) == 1 else {}  # a line needs two points
    name = f"{label}, " if label else ""
    if held_out:
        ax.plot(losses, label=f"{name}training", **style)
        ax.plot(held_out, "--", label=f"{name}validation", **style)
    else:
        ax.plot(losses, label=label or ("loss" if metrics else None), **style)
    positive = all(np.all(np.greater(line.get_ydata(), 0)) for line in ax.lines)
    ax.set(xlabel="epoch", ylabel="loss", yscale="log" if positive else "linear")
    ax.xaxis.set_major_locator(require("matplotlib.ticker").MaxNLocator("auto", integer=True))
    if metrics:
        twin = _twin_of(ax)
        for key, figures in metrics.items():
            colour = f"C{9 - len(twin.lines) % 10}"  # from the end, as the losses start at C0
            twin.plot(figures, ":", color=colour, linewidth=2, label=f"{name}{key}", **style)
        twin.set_ylabel(", ".join(map(str, metrics)), parse_math=False)
        plain_legend(ax, [*ax.get_legend_handles_labels()[0], *twin.lines])
    elif label or held_out:
        plain_legend(ax)
    return ax
