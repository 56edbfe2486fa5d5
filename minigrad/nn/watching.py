"""`watch`: each layer's output and gradient, as a table and as histograms."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import ops
from ..core.extras import require
from ..core.modes import plain_only, recording, switched
from ..core.standin import StandIn
from ..core.trees import leaves, located, mapped
from ..engine.value import Value
from .module import Module

_ACTIVATIONS = {"relu": ops.relu, "tanh": ops.tanh, "sigmoid": ops.sigmoid}
_EMPTY = "no layer has run: call the model in the block"


class Layer(NamedTuple):
    """What a layer gave, and the gradient by that, which is None until `backward()` reaches it."""

    output: Any
    grad: Any


class _Output:
    """One array that a layer gave, as it was then: a later write changes neither part."""

    def __init__(self, x: Any, unit_axis: int, sources: list[Any]) -> None:
        self.node = x.node if isinstance(x, Value) else None
        self.numbers, self.unit_axis = _numbers(x), unit_axis
        # A plain function has no hook, so an activation is known by what it did to its source.
        found = {
            name
            for name, function in _ACTIVATIONS.items()
            for source in sources
            if source.shape == x.shape and np.array_equal(function(source), self.numbers)
        }
        if self.node:
            found &= {self.node.op and self.node.op.name}
        self.activation = found.pop() if len(found) == 1 else ""

    def is_like(self, other: "_Output") -> bool:
        return self.node is other.node and np.array_equal(self.numbers, other.numbers)

    def grad(self) -> Any:
        return None if self.node is None or self.node.grad is None else np.array(self.node.grad)

    def stuck(self) -> str:
        """The share that passes next to no gradient back."""
        x = np.atleast_2d(self.numbers)
        if self.activation == "relu":
            units = np.moveaxis(x, self.unit_axis, 0)
            return f"{np.mean([not unit.any() for unit in units]):.0%} dead"
        low = {"tanh": -1, "sigmoid": 0}.get(self.activation)
        return "" if low is None else f"{np.mean((x < low + 0.01) | (x > 0.99)):.0%} saturated"


def _numbers(x: Any) -> np.ndarray:
    numbers = x.snapshot() if isinstance(x, Value) else x
    if isinstance(numbers, StandIn):
        raise TypeError("watch cannot see inside vmap or jit: watch a plain call of the model")
    return np.array(numbers)


def _is_array(x: Any) -> bool:
    return isinstance(x, (StandIn, np.ndarray)) and x.size > 0


class Seen(Mapping[str, Layer]):
    """The layers that ran, by name. Print it for a table."""

    def __init__(self) -> None:
        self._calls: list[tuple[str, Any]] = []  # each name, with its outputs as they were nested
        self._awaiting: list[Any] = []  # the nodes that have had no backward pass yet
        self._unit_axis = -1

    def _note(self, name: str, module: Module, args: tuple[Any, ...], output: Any) -> None:
        if any(node.grad is not None for node in self._awaiting):  # so this is the next step
            if not recording.get():
                return  # or a validation, which would hide the step
            self._calls, self._awaiting = [], []
        given = [x for x in args[:1] if _is_array(x)]
        before, last = self._calls[-1] if self._calls else ("", None)
        sources = [last.numbers] if type(last) is _Output and not last.activation else []
        for between in [_Output(x, self._unit_axis, sources) for x in given]:
            if between.activation:
                self._calls.append((f"{before}.{between.activation}", between))
        if hasattr(module, "weight"):  # the units of a convolution or its norm are channels
            has_channels = vars(module).keys() & {"kernel_size", "num_features", "num_channels"}
            self._unit_axis = 1 if has_channels else -1
        elif given and type(last) is _Output and given[0].shape != last.numbers.shape:
            self._unit_axis = -1  # the axes have been moved since
        sources = [x for x in [*sources, *map(_numbers, given)] if x.dtype.kind == "f"]
        kept = mapped(lambda x: _Output(x, self._unit_axis, sources) if _is_array(x) else x, output)
        self._calls.append((name, kept))
        nodes = [x.node for x in leaves(kept) if type(x) is _Output and x.node]
        self._awaiting += [node for node in nodes if node.op and node.grad is None]

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self._calls))

    def __len__(self) -> int:
        return len(dict(self._calls))

    def __getitem__(self, name: str) -> Layer:
        calls = [kept for called, kept in self._calls if called == name]
        if not calls:
            raise KeyError(f"no layer named {name!r} has run in the block, but only {list(self)}")
        kept = calls if len(calls) > 1 else calls[0]
        return Layer(
            mapped(lambda x: x.numbers.copy() if type(x) is _Output else x, kept),
            mapped(lambda x: x.grad() if type(x) is _Output else None, kept),
        )

    def _rows(self) -> list[tuple[str, _Output]]:
        """Each array in the order that it was made, with the subscripts that lead to it."""
        names, rows = [name for name, _ in self._calls], []
        for i, (name, kept) in enumerate(self._calls):
            if i and names[i - 1].startswith(name and f"{name}.") and name != names[i - 1]:
                inner = self._calls[i - 1][1]
                if type(kept) is type(inner) is _Output and kept.is_like(inner):
                    continue  # a module that only hands on its last layer's output
            call = f"[{names[:i].count(name)}]" if names.count(name) > 1 else ""
            rows += [(f"{name or '(model)'}{call}{path}", x) for path, x in located(kept)]
        return [(label, x) for label, x in rows if type(x) is _Output]

    @np.errstate(all="ignore")
    def __repr__(self) -> str:
        table = [("layer", "shape", "mean", "spread", "grad spread", "")]
        for label, x in self._rows():
            mean, spread = x.numbers.mean(dtype=float), x.numbers.std(dtype=float)
            of_grad = "-" if (grad := x.grad()) is None else f"{grad.std(dtype=float):.3g}"
            shape = str(x.numbers.shape)
            table.append((label, shape, f"{mean:.3g}", f"{spread:.3g}", of_grad, x.stuck()))
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ["  ".join(map("{:{}{}}".format, row, "<<>>><", widths)).rstrip() for row in table]
        return "\n".join(lines) if self._calls else _EMPTY

    def plot(self) -> Any:
        """Histograms of each output and its gradient, on scales of their own. Gives the figure."""
        if not (rows := self._rows()):
            raise ValueError(_EMPTY)
        columns = 1 + any(x.grad() is not None for _, x in rows)
        size = 1.5 + 3.25 * columns, 0.4 + 0.85 * len(rows)
        figure = require("matplotlib.pyplot").figure(figsize=size, layout="constrained")
        axes = figure.subplots(len(rows), columns, squeeze=False, gridspec_kw={"wspace": 0.08})
        for (label, x), pair in zip(rows, axes):
            for ax, numbers, colour in zip(pair, (x.numbers, x.grad()), ("C0", "C1")):
                _histogram(ax, numbers, colour)
            pair[0].set_ylabel(f"{label}\n{x.stuck()}".strip(), rotation=0, ha="right", va="center")
        for ax, title in zip(axes[0], ("output", "gradient")):
            ax.set_title(title)
        return figure


def _histogram(ax: Any, numbers: np.ndarray | None, colour: str) -> None:
    ax.set_yticks([])
    ax.spines[["left", "top", "right"]].set_visible(False)
    if numbers is None:
        ax.set_axis_off()
        return
    finite = numbers[np.isfinite(numbers)].astype(float)
    reach = np.abs(finite).max(initial=0) or 1  # so that zero is in the middle of every row
    ax.hist(finite, np.linspace(-reach, reach, 62), color=colour)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.locator_params("x", nbins=5, symmetric=True)
    ax.tick_params(labelsize="small")
    if bad := numbers.size - finite.size:
        ax.text(0, 0.7, f"{bad:,} not finite", color="C3", transform=ax.transAxes)


@contextlib.contextmanager
def watch(model: Module) -> Iterator[Seen]:
    """Keep what each layer gives in this block, and the gradient by it. Nothing runs compiled.

    `seen[name]` has `.output` and `.grad`, which are lists if the layer ran more than once. The
    first call after a `backward()` starts afresh, so a loop leaves its last step.

    >>> model = mg.nn.MLP([2, 8, 1], mg.tanh)
    >>> with mg.nn.watch(model) as seen:
    ...     model(np.ones((5, 2))).sum().backward()
    >>> list(seen), seen["layers.0"].grad.shape
    (['layers.0', 'layers.0.tanh', 'layers.1', ''], (5, 8))
    """
    if not isinstance(model, Module):
        raise TypeError(f"watch takes an nn.Module, not a {type(model).__name__}")
    seen = Seen()

    def hook(name: str, watched: Module, module: Module, args: Any, output: Any) -> None:
        if module is watched:  # and not a copy, which shares its hooks
            seen._note(name, module, args, output)

    with contextlib.ExitStack() as hooks, switched(plain_only, True):
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(functools.partial(hook, name, module)))
        yield seen
