"""The training step, written once for eager and compiled runs."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..core.arrays import FLOAT64, gather, holds, numpy_float
from ..core.modes import loss_observer
from ..core.standin import Array
from ..engine.graph import tick
from ..engine.value import Value
from ..jit.function import Compiled
from ..nn import Module
from ..optim import Optimizer
from ..optim.surface import Graph, product
from ..transforms.derivatives import gradients
from .models import Models

BURST_SECONDS = 0.03  # native code comes back about this often, for Ctrl-C and the progress bar
STALE = (
    "the loss, or a part of it, was computed before fit began, so it does not follow the "
    "parameters: compute it inside the function"
)
A_LOSS_FUNCTION = "write fit(lambda x, y: F.mse_loss(model(x), y), optimizer, (x, y))"


class DivergenceError(ArithmeticError):
    """The loss or a parameter stopped being finite. The parameters are left at finite numbers.

    `losses` holds the loss of each epoch before the one that failed.

    >>> w = Value(1.0)
    >>> mg.fit(lambda: w**4, mg.optim.GD([w], lr=10.0), epochs=100)
    Traceback (most recent call last):
    minigrad.DivergenceError: the loss ... at epoch 5, with lr=10.0...
    """

    __module__ = "minigrad"

    def __init__(self, message: str, losses: Iterable[float] = ()) -> None:
        super().__init__(message)
        self.losses = list(losses)


class NonFinite(Exception):
    """A step met a loss that is not finite, and made no update."""

    good_steps = 0  # before it, in the same burst


def scalar_of(loss: Any) -> Array:
    """A loss's one number, as a float64."""
    if not isinstance(loss, Value):
        raise TypeError(
            f"the loss function returned a {type(loss).__name__}: it must return a Value that is "
            "computed from the parameters, and not from their .data or .item()"
        )
    if loss.size != 1:
        raise ValueError(
            f"the loss must be a scalar, but has shape {loss.shape}: end it with .sum() or .mean()"
        )
    number = numpy_float(loss.raw)
    return (number.reshape(())[()] if loss.shape else number).astype(FLOAT64)


def largest_move(before: Iterable[Array], params: list[Value]) -> Array:
    moves = (np.abs(param.raw - old) for old, param in zip(before, params) if param.size)
    return functools.reduce(np.maximum, (np.max(move).astype(FLOAT64) for move in moves))


def rules_met(
    loss: Array, previous: Array, moved: Array, tol: float, step_tol: float
) -> tuple[Any, Any]:
    return abs(loss - previous) < tol, moved < step_tol


def _undo_backward(optimizer: Optimizer) -> None:
    """The loss function may call `backward()`, but what that gave must not be added to ours."""
    given: list[Any] = [p.node for p in optimizer.params if p.node and p.node.grad is not None]
    if given:
        if any([not leaf.unspent and id(optimizer._compiled) in leaf.spent_by for leaf in given]):
            raise RuntimeError("fit steps the optimizer itself: leave step() out of the loss")
        optimizer.zero_grad()


class Steps:
    """The steps for one loss function and one optimizer. They keep their code between fits."""

    def __init__(
        self, loss_fn: Callable[..., Value], optimizer: Optimizer, settings: tuple[bool, bool]
    ) -> None:
        self.loss_fn, self.settings = loss_fn, settings
        self.models = Models()
        self.is_total: bool | None = None  # or else a mean, once that has been measured
        self.made: dict[Any, int] = {}  # eager steps so far, by the shapes of the data
        self.compiled_for: set[Any] = set()
        strict, measures_moves = settings
        # These are Values so that compiled code carries them from one step to the next.
        self.turn, self.previous, self.moved = turn, previous, moved = [
            Value(0.0, requires_grad=False) for _ in range(3)
        ]

        def measure(*batch: Array) -> tuple[Value, Array]:
            began = tick()
            loss = loss_fn(*batch)
            if isinstance(loss_fn, Module) and not (isinstance(loss, Value) and loss.size == 1):
                raise ValueError(f"fit takes the loss, and not the model: {A_LOSS_FUNCTION}")
            number = scalar_of(loss)
            if loss.node and loss.node.op and loss.node.born < began:
                raise RuntimeError(STALE)
            if observe := loss_observer.get():
                observe(loss)
            return loss, number

        def descend(*batch: Array) -> Array:
            optimizer.zero_grad()
            loss, number = measure(*batch)
            if not holds(abs(number) < math.inf):
                raise NonFinite
            _undo_backward(optimizer)
            loss.backward()
            optimizer.step()
            return number

        def on_all_rows(tol: float, step_tol: float, *columns: Array) -> tuple[Array, Any]:
            before = [param.snapshot() for param in optimizer.params] if measures_moves else []
            loss = descend(*columns)
            if measures_moves:
                moved.raw = largest_move(before, optimizer.params)
            flat, still = rules_met(loss, previous.raw, moved.raw, tol, step_tol)
            previous.raw = loss
            return loss, flat | still

        def on_next_batch(rows: Array, *columns: Array) -> tuple[Array, bool]:
            chosen = gather(rows, numpy_float(turn.raw).astype(np.intp))
            loss = descend(*(gather(column, chosen) for column in columns))
            turn.raw += 1
            return loss, False

        def with_gradient(*columns: Array) -> tuple[Array, list[Array]]:
            loss, number = measure(*columns)
            return number, gradients(loss, [p for p in optimizer.params if p.requires_grad])

        def one_product(params: Any, name: str, row: Array, step: Any, *batch: Array) -> Any:
            graph = Graph(loss_fn(*batch), params)
            tape = graph.first if name == "slopes" else graph.higher(*step)
            return product(tape, row), graph.has_kinks

        self.product, self.loss = Compiled(one_product, False), Compiled(loss_fn, False)
        self.with_gradient = Compiled(with_gradient, strict)  # for LBFGS, which steps in Python
        self.on_all_rows = Compiled(on_all_rows, strict)
        self.on_next_batch = Compiled(on_next_batch, strict)
        self.on_short_batch = Compiled(on_next_batch, strict)  # so that each keeps to one program

    def changed_values(self) -> list[Value]:
        """What the traced steps update: parameters, and buffers that the loss function keeps."""
        steps = self.on_all_rows, self.on_next_batch, self.on_short_batch
        return [value for step in steps for value in step._changed_values()]

    def look_in_loss(self, params: list[Value]) -> None:
        self.models.look_in(self.loss_fn, params)
        for step in vars(self).values():
            if type(step) is Compiled:
                step.expects_loops = self.models.has_loops

    def forget_refusals(self) -> None:
        """What stopped the last fit from compiling may have been put right."""
        self.on_all_rows.refusal = self.on_next_batch.refusal = self.on_short_batch.refusal = None
        self.with_gradient.refusal = self.product.refusal = self.loss.refusal = None

    @classmethod
    def of(cls, loss_fn: Callable[..., Value], optimizer: Optimizer, *settings: Any) -> "Steps":
        """Those of the optimizer's last fit, if it was of the same function."""
        steps = optimizer._compiled.fit_steps
        if steps is None or (steps.loss_fn, steps.settings) != (loss_fn, settings):
            steps = optimizer._compiled.fit_steps = cls(loss_fn, optimizer, settings)
        return steps
