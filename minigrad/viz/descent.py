"""`plot_descent` and `animate_descent`: optimizers' paths across a loss of one number or two."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core.extras import require
from ..core.modes import no_grad
from ..engine.snapshot import borrowed
from ..engine.value import Value
from ..optim import LBFGS, Optimizer
from ..training import ConvergenceWarning, DivergenceError, fit
from ..training.data import Batching, read_columns
from ..training.plots import axes_or_new, plain_legend
from .walk import parameter_names

_GRID = 60  # points along each side
_FRAMES = 60


class _Run(NamedTuple):
    name: str
    points: np.ndarray  # the start, and then each step
    steps_an_epoch: int
    diverged: bool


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
    """Draw the contours of a loss, and the path of each optimizer's `fit`, a point to a step.

    The optimizers, in a list or by name in a dict, all hold the same two numbers. If they hold
    one, the loss is a curve with the steps on it. Each starts from the present numbers, and the
    parameters and optimizers are left as they were.

    It takes Matplotlib axes, or makes its own, and returns them.

    >>> a, b = Value(2.0, label="a"), Value(1.0, label="b")
    >>> rivals = [mg.optim.GD([a, b], lr=0.05), mg.optim.Adam([a, b], lr=0.1)]
    >>> mg.plot_descent(lambda: a * a + 5 * b * b, rivals, epochs=30).get_xlabel(), a.data
    ('a', 2.0)
    """
    options = {"epochs": epochs, "batch_size": batch_size, "seed": seed}
    return _draw(loss_fn, optimizers, data, options, (xlim, ylim), ax)[0]


def animate_descent(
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
    """The picture of `plot_descent` as a Matplotlib animation, in which the paths grow.

    It plays in Jupyter, and `.save("descent.gif")` writes it. In each frame, all the optimizers
    have seen as much of the data. A long run starts slowly, since most happens then.

    >>> a = Value(2.0, label="a")
    >>> movie = mg.animate_descent(lambda: a * a, mg.optim.GD([a], lr=0.3), epochs=2)
    >>> "<script" in movie.to_jshtml()
    True
    """
    require("matplotlib")
    from .movie import Movie

    options = {"epochs": epochs, "batch_size": batch_size, "seed": seed}
    ax, drawn = _draw(loss_fn, optimizers, data, options, (xlim, ylim), ax)
    # The clock ticks at each step of the run with the smallest batches.
    ticks = max(run.steps_an_epoch for run, _, _ in drawn)
    end = max((len(run.points) - 1) * ticks // run.steps_an_epoch for run, _, _ in drawn)
    count = np.arange(min(end, _FRAMES) + 1)
    times = count + np.round((end - count[-1]) * (count / _FRAMES) ** 3).astype(int)

    def show(time: int) -> None:
        for run, line, dot in drawn:
            so_far = run.points[: 1 + time * run.steps_an_epoch // ticks]
            line.set_data(*so_far.T)
            dot.set_offsets(so_far[-1:])
        ax.set_title(f"epoch {time / ticks:.{2 * (ticks > 1)}f}", loc="right", fontsize=10)

    return Movie(ax, show, times.tolist())


def _draw(
    loss_fn: Any, optimizers: Any, data: Any, options: dict[str, Any], view: Any, ax: Any
) -> tuple[Any, list[tuple[_Run, Any, Any]]]:
    """Gives the axes, and each run with its line and the dot at its end."""
    named, (xlim, ylim) = _named(optimizers), view
    params = named[0][1].params
    columns = () if data is None else read_columns(data)
    runs = [_run(name, loss_fn, each, params, data, options) for name, each in named]

    def loss_at(point: Any) -> float:
        for param, numbers in zip(params, np.split(np.array(point), len(params))):
            param.data = numbers.reshape(param.shape)
        return float(loss_fn(*columns))

    with borrowed(params), no_grad(), np.errstate(all="ignore"):
        # A path that runs away must not take the view with it.
        first = loss_at(runs[0].points[0])
        kept = [p for run in runs for p in _outline(run.points) if loss_at(p) <= first + abs(first)]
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
            runs = [x._replace(points=np.c_[x.points, list(map(loss_at, x.points))]) for x in runs]

    drawn = []
    for run in runs:
        # Many small steps are drawn finely, and under the few large ones that they would hide.
        style = {"markersize": 3.5, "linewidth": 1.4, "zorder": 2 + 1 / run.steps_an_epoch}
        if run.steps_an_epoch > 1 and len(run.points) > 100:
            style |= {"markersize": 1.5, "linewidth": 0.7}
        label = run.name + " (diverged)" * run.diverged
        (line,) = ax.plot(*run.points.T, ".-", label=label, **style)
        dot = ax.scatter(*run.points[-1], color=line.get_color(), edgecolor="white", s=55, zorder=4)
        dot.set_visible(not run.diverged)
        drawn.append((run, line, dot))
    ax.plot(*runs[0].points[0], "ko", label="start", zorder=3.5)
    keys = {} if all(param.label for param in params) else parameter_names()
    names = [
        f"{param.label or keys.get(param, '')}{list(index) if param.size > 1 else ''}"
        for param in params
        for index in np.ndindex(param.shape)
    ] + ["loss"]
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    ax.set(xlim=(xs[0], xs[-1]), ylim=(ys[0], ys[-1]))
    plain_legend(ax, fontsize="small")
    return ax, drawn


def _outline(points: np.ndarray) -> np.ndarray:
    """Enough of a path to choose the view by: its start, its extremes and some hundreds more."""
    extremes = points[[*points.argmin(axis=0), *points.argmax(axis=0)]]
    return np.vstack([points[:200], points[200 :: 1 + len(points) // 200], extremes])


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


def _run(
    name: str,
    loss_fn: Any,
    optimizer: Optimizer,
    params: list[Value],
    data: Any,
    options: dict[str, Any],
) -> _Run:
    """Make a fit, and then put the parameters and the optimizer back."""
    size = options["batch_size"]
    if size is None or isinstance(optimizer, LBFGS):
        size = optimizer.batch_size
    batching, state = Batching(data, size, 0, False), optimizer.state_dict()
    options = options | {"batch_size": size, "progress": False, "keep_path": True}
    try:
        with borrowed(params), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the picture shows it
            path, diverged = fit(loss_fn, optimizer, data, **options).path, False
    except DivergenceError as error:
        if not error.losses:
            raise
        path, diverged = error.path, True
    finally:
        optimizer.load_state_dict(state)
    paths = dict(zip(optimizer.params, path or ()))
    points = np.hstack([paths[param].reshape(len(paths[param]), -1) for param in params])
    if data is not None:
        name += f", batch size {batching.size}" + " (all)" * (not batching.is_shuffled)
    return _Run(name, points, len(batching.starts), diverged)


def _span(seen: Any, limits: tuple[float, float] | None, margin: float = 0.25) -> np.ndarray:
    low, high = float(min(seen)), float(max(seen))
    margin = margin * (high - low) or max(1, abs(low))
    low, high = limits or (low - margin, high + margin)
    return np.linspace(low, high, _GRID)


def _short(level: float) -> str:
    return f"{float(f'{level:.3g}'):g}"
