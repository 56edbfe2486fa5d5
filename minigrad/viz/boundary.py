"""`plot_boundary`: the class that a model gives to each point of a plane, under the data."""

from typing import Any

import numpy as np

from ..core.modes import no_grad, recording, switched
from ..engine.value import Value
from ..nn import Module
from ..nn.module import on_call
from ..training.data import read_columns
from ..training.models import Models
from ..training.plots import axes_or_new, plain_legend

_GRID = 300  # points along each side


def plot_boundary(model: Any, X: Any, y: Any, ax: Any = None) -> Any:
    """Colour the plane by a classifier's choice, and draw the rows of `X` on it by their class `y`.

    `X` has two columns. The model is a module, which runs in eval mode, a function of such rows,
    or an estimator with `predict`. For each row it gives a logit, a probability, a label, or a
    score for each class. It takes Matplotlib axes, or makes its own, and returns them.

    >>> ax = mg.plot_boundary(lambda X: X[:, 0] - X[:, 1], [[0, 1], [1, 0]], ["no", "yes"])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['no', 'yes']
    """
    (points,), labels = read_columns((X,), "X"), np.asarray(y.data if isinstance(y, Value) else y)
    if all(hasattr(type(x), "axes") for x in (X, y)) and not X.index.equals(y.index):
        raise ValueError("X and y label their rows differently: write y.loc[X.index]")
    if labels.ndim == 2:  # a column, or one-hot rows
        labels = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(axis=1)
    if points.shape[1:] != (2,) or labels.shape != points.shape[:1]:
        raise ValueError(
            "plot_boundary needs two columns in X, and a class in y for each row, but their shapes "
            f"are {points.shape} and {labels.shape}"
        )
    if not np.isfinite(points).all() or np.any(labels != labels):
        raise ValueError("X or y holds a NaN or an infinity: drop the row, or fill it in")
    points = points if points.dtype.kind == "f" else points.astype(float)
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.12 * (high - low), 1)
    xs, ys = np.linspace(low - margin, high + margin, _GRID).T
    grid = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2).astype(points.dtype)
    categories = getattr(getattr(y, "dtype", None), "categories", None)  # these have an order
    seen = np.unique(labels) if categories is None else np.asarray(categories)
    classes, scores = _scores(*_outputs(model, grid, X), seen)

    ax = axes_or_new(ax)
    for i, name in enumerate(classes):
        lead = np.ma.masked_invalid(scores[:, i] - np.delete(scores, i, axis=1).max(axis=1))
        surface, colour = (xs, ys, lead.reshape(_GRID, _GRID)), f"C{i}"
        if lead.max() > 0:
            ax.contourf(*surface, [0, lead.max()], colors=colour, alpha=0.2)
        if lead.min() < 0 < lead.max():
            ax.contour(*surface, [0], colors="0.3", linewidths=0.8)
        style = {"color": colour, "edgecolor": "white", "linewidth": 0.5, "s": 26, "zorder": 3}
        text = f"{name:g}" if isinstance(name, float) else str(name)
        ax.scatter(*points[labels == name].T, marker="os^Dv"[i % 5], label=text, **style)
    names = getattr(X, "columns", ["X[:, 0]", "X[:, 1]"])
    ax.set_xlabel(str(names[0]), parse_math=False)
    ax.set_ylabel(str(names[1]), parse_math=False)
    plain_legend(ax)
    return ax


def _outputs(model: Any, grid: np.ndarray, X: Any) -> tuple[np.ndarray, bool]:
    """The model's outputs, and whether they come from a linear layer, and so must be logits."""
    if not callable(model):
        if not hasattr(model, "predict"):
            raise TypeError(f"expected a module, a function or an estimator, not {model!r}")
        is_named = hasattr(model, "feature_names_in_") and hasattr(X, "columns")
        rows = type(X)(dict(zip(X.columns, grid.T))) if is_named else grid
        return np.asarray(model.predict(rows)), False
    models = Models()
    if isinstance(model, Module):
        models.note(model)
    with models.evaluating(), switched(on_call, models.note):
        with no_grad():
            outputs = model(grid)
        with switched(recording, True):
            node = getattr(model(grid[:2]), "node", None)
    while node and node.op and (node.op.view or node.op.name in ("add", "getitem")):
        node = next(filter(None, node.parents), None)
    outputs = np.asarray(outputs.data if isinstance(outputs, Value) else outputs)
    return outputs, bool(node and node.op and node.op.name in ("linear", "matmul"))


def _scores(outputs: np.ndarray, are_logits: bool, seen: np.ndarray) -> tuple[Any, np.ndarray]:
    """The classes, and a column for each. The highest in a row is the model's choice."""
    if outputs.ndim not in (1, 2) or len(outputs) != _GRID**2:
        raise ValueError(
            f"the model must give an output for each row, but for {_GRID**2} it gave shape "
            f"{outputs.shape}: take the two columns as X[:, 0] and X[:, 1]"
        )
    scores = outputs.reshape(len(outputs), -1)
    width = scores.shape[1]
    are_labels = scores.dtype.kind in "OSU" or np.isin(scores, seen).all()
    if width == 1 and not are_logits and are_labels:
        classes = np.union1d(seen, scores)
        return classes, (scores == classes).astype(float)
    if width == 1 and scores.dtype.kind in "iu" and 0 <= scores.min() <= scores.max() < len(seen):
        scores = scores == np.arange(len(seen))  # the numbers of the classes, as from argmax
    elif width == 1:
        are_chances = not (are_logits or np.any((scores < 0) | (scores > 1)))
        scores = np.hstack([np.full(scores.shape, 0.5 if are_chances else 0), scores])
    if np.isnan(scores).all(axis=0).any():
        raise ValueError("the model gives only NaN: its training may have diverged")
    numbers = np.arange(scores.shape[1])
    classes = numbers if seen.dtype.kind in "iuf" and np.isin(seen, numbers).all() else seen
    if len(classes) != len(numbers):
        raise ValueError(
            f"y has {len(seen)} classes, but the model gives {width} for each row: it needs one "
            "output for each class, or a single one for two classes"
        )
    return classes, scores.astype(float)
