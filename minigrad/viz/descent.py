"""`plot_descent`: a loss over one number or two, with optimizers' paths across it."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..core.modes import no_grad
from ..engine.snapshot import borrowed
from ..engine.value import Value
from ..optim import LBFGS, Optimizer
from ..training import ConvergenceWarning, DivergenceError, fit
from ..training.data import read_columns
from ..training.plots import axes_or_new, plain_legend
from .walk import parameter_names

_GRID = 60  # points along each side


def plot_descent(
    loss_fn: Callable[..., Value],
    optimizers: Iterable[Optimizer] | Mapping[str, Optimizer],
    data: Any = None,
    *,
    epochs: int = 100,
    batch_size: int | None = None,
    seed: int = 0,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    ax: Any = None,
) -> Any:
    """Draw the contours of a loss, and the path of each optimizer's `fit`, a point to an epoch.

    The optimizers, in a list or by name in a dict, all hold the same two numbers. If they hold
    one, the loss is a curve with the steps on it. Each starts from the present numbers, and the
    parameters and optimizers are left as they were.

    It takes Matplotlib axes, or makes its own, and returns them.

    >>> a, b = Value(2.0, label="a"), Value(1.0, label="b")
    >>> rivals = [mg.optim.GD([a, b], lr=0.05), mg.optim.Adam([a, b], lr=0.1)]
    >>> mg.plot_descent(lambda: a * a + 5 * b * b, rivals, epochs=30).get_xlabel(), a.data
    ('a', 2.0)
    """
    named = _named(optimizers)
    params = named[0][1].params
    columns = () if data is None else read_columns(data)
    options: dict[str, Any] = {"epochs": epochs, "batch_size": batch_size, "seed": seed}
    runs = [(name, *_path(loss_fn, each, params, data, options)) for name, each in named]

    def loss_at(point: Any) -> float:
        for param, numbers in zip(params, np.split(np.array(point), len(params))):
            param.data = numbers.reshape(param.shape)
        return float(loss_fn(*columns))

    with borrowed(params), no_grad(), np.errstate(all="ignore"):
        # A path that runs away must not take the view with it.
        first = loss_at(runs[0][1][0])
        kept = [p for _, path, _ in runs for p in path if loss_at(p) <= first + abs(first)]
        xs, *others = (_span(seen, limits) for seen, limits in zip(zip(*kept), (xlim, ylim)))
        ax = axes_or_new(ax)
        if others:
            ys = others[0]
            _contours(ax, xs, ys, [[loss_at((x, y)) for x in xs] for y in ys])
        else:
            xs = np.linspace(xs[0], xs[-1], _GRID**2 // 10)
            curve = np.ma.masked_invalid([loss_at([x]) for x in xs])
            ax.plot(xs, curve, color="0.65", zorder=1)
            ys = _span(curve.compressed(), ylim, margin=0.05)
            runs = [(name, [(*p, loss_at(p)) for p in path], end) for name, path, end in runs]

    for name, path, diverged in runs:
        label = f"{name} (diverged)" if diverged else name
        (line,) = ax.plot(*np.transpose(path), ".-", markersize=3, linewidth=1.2, label=label)
        if not diverged:
            ax.scatter(*path[-1], color=line.get_color(), edgecolor="white", s=55, zorder=3)
    ax.plot(*runs[0][1][0], "ko", label="start")
    keys = {} if all(param.label for param in params) else parameter_names()
    names = [
        f"{param.label or keys.get(param, '')}{list(index) if param.size > 1 else ''}"
        for param in params
        for index in np.ndindex(param.shape)
    ] + ["loss"]
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    ax.set(xlim=(xs[0], xs[-1]), ylim=(ys[0], ys[-1]))
    plain_legend(ax)
    return ax


def _contours(ax: Any, xs: np.ndarray, ys: np.ndarray, losses: list[list[float]]) -> None:
    surface = np.ma.masked_invalid(losses)
    # Levels by the share of the view below them, which suits a loss of any scale.
    levels = np.unique(np.quantile(surface.compressed(), np.linspace(0.06, 0.96, 10) ** 2))
    contours = ax.contour(xs, ys, surface, levels, colors="0.65", linewidths=0.7, zorder=1)
    ax.clabel(contours, fmt=_short, fontsize=7, zorder=1)


def _named(optimizers: Any) -> list[tuple[str, Optimizer]]:
    if isinstance(optimizers, Optimizer):
        optimizers = [optimizers]
    is_named = isinstance(optimizers, Mapping)
    items = list(optimizers.values() if is_named else optimizers)
    if not items or not all(isinstance(item, Optimizer) for item in items):
        raise TypeError(f"expected optimizers, such as [optim.GD([a, b], lr=0.1)], not {items}")
    if (count := sum(param.size for param in items[0].params)) not in (1, 2):
        raise ValueError(f"a plot is over one number or two, but the optimizer holds {count}")
    if any(set(item.params) != set(items[0].params) for item in items):
        raise ValueError("the optimizers hold different parameters: give each the same ones")
    names = optimizers if is_named else map(_name, items)
    return list(zip(map(str, names), items))


def _name(optimizer: Optimizer) -> str:
    rate = "" if isinstance(optimizer, LBFGS) else f", rate {optimizer.lr:g}"
    return type(optimizer).__name__ + rate


def _path(
    loss_fn: Any, optimizer: Optimizer, params: list[Value], data: Any, options: dict[str, Any]
) -> tuple[list[Any], bool]:
    """Where the parameters stand at the start and after each epoch, and if the fit diverged."""
    path = []

    def note(*_: Any) -> None:
        path.append(np.hstack([np.ravel(param.data) for param in params]))

    state = optimizer.state_dict()
    if isinstance(optimizer, LBFGS):
        options = options | {"batch_size": None}
    try:
        with borrowed(params), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the picture shows it
            note()
            fit(loss_fn, optimizer, data, callback=note, progress=False, **options)
    except DivergenceError:
        if len(path) == 1:
            raise
        return path, True
    finally:
        optimizer.load_state_dict(state)
    return path, False


def _span(seen: Any, limits: tuple[float, float] | None, margin: float = 0.25) -> np.ndarray:
    low, high = float(min(seen)), float(max(seen))
    margin = margin * (high - low) or max(1, abs(low))
    low, high = limits or (low - margin, high + margin)
    return np.linspace(low, high, _GRID)


def _short(level: float) -> str:
    return f"{float(f'{level:.3g}'):g}"
