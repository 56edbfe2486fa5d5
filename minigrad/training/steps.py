"""The training step, written once, and the runner that repeats it eagerly or as native code."""

import functools
import math
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..core.arrays import FLOAT64, numpy_float
from ..core.modes import loss_observer, plain_only, recording, switched
from ..core.overridables import gather, holds
from ..core.reading import NOT_REAL
from ..core.standin import Array
from ..engine.graph import tick
from ..engine.value import Value
from ..jit.function import Compiled, TraceError, disable_jit, is_disabled, why_not_native
from ..nn import Module
from ..ops.pairs import is_complex
from ..optim import Optimizer
from ..optim.surface import Graph, product
from ..transforms.derivatives import gradients
from .models import Models
from .path import place_of
from .payoff import Past, costs_of

BURST_SECONDS = 0.03  # native code comes back about this often, for Ctrl-C and the progress bar
STALE = (
    "the loss, or a part of it, was computed before fit began, so it does not follow the "
    "parameters: compute it inside the function"
)
A_LOSS_FUNCTION = "write fit(lambda x, y: F.mse_loss(model(x), y), optimizer, (x, y))"


class DivergenceError(ArithmeticError):
    """The loss or a parameter stopped being finite. The parameters are left at finite numbers.

    `losses` holds the loss of each epoch before the one that failed, and `path` those epochs'
    steps, if `fit` was keeping them.

    >>> w = Value(1.0)
    >>> mg.fit(lambda: w**4, mg.optim.GD([w], lr=10.0), epochs=100)
    Traceback (most recent call last):
    minigrad.DivergenceError: the loss ... at epoch 5, with lr=10.0...
    """

    __module__ = "minigrad"

    def __init__(self, message: str, losses: Iterable[float] = (), path: Any = None) -> None:
        super().__init__(message)
        self.losses, self.path = list(losses), path


class NonFinite(Exception):
    """A step met a loss that is not finite, and made no update."""


def scalar_of(loss: Any) -> Array:
    """A loss's one number, as a float64."""
    if not isinstance(loss, Value):
        if is_complex(loss):
            raise TypeError(NOT_REAL.format("a complex loss"))
        raise TypeError(
            f"the loss function returned a {type(loss).__name__}: it must return a Value that is "
            "computed from the parameters, and not from their .data or .item()"
        )
    if (shape := loss.shape) and loss.size != 1:
        raise ValueError(
            f"the loss must be a scalar, but has shape {shape}: end it with .sum() or .mean()"
        )
    number = numpy_float(loss.snapshot())
    return (number.reshape(())[()] if shape else number).astype(FLOAT64)


def largest_move(before: Iterable[Array], params: list[Value]) -> Array:
    moves = (np.abs(param.snapshot() - old) for old, param in zip(before, params) if param.size)
    return functools.reduce(np.maximum, (np.max(move).astype(FLOAT64) for move in moves))


def _undo_backward(optimizer: Optimizer) -> None:
    """The loss function may call `backward()`, but what that gave must not be added to ours."""
    given: list[Any] = [p.node for p in optimizer.params if p.node and p.node.grad is not None]
    if given:
        if any([not leaf.unspent and id(optimizer._compiled) in leaf.spent_by for leaf in given]):
            raise RuntimeError("fit steps the optimizer itself: leave step() out of the loss")
        optimizer.zero_grad()


class Steps:
    """The steps for one loss function and one optimizer. They keep their code between fits.

    Each is a closure, so that the compiler has to follow only what that step uses.
    """

    def __init__(
        self, loss_fn: Callable[..., Value], optimizer: Optimizer, settings: tuple[bool, bool, bool]
    ) -> None:
        self.loss_fn, self.optimizer, self.settings = loss_fn, optimizer, settings
        self.models = Models()
        self.is_total: bool | None = None  # or else a mean, once that has been measured
        self.made: dict[Any, int] = {}  # eager steps so far, by the shapes of the data
        self.compiled_for: set[Any] = set()  # those shapes
        must_compile, measures_moves, keeps_path = settings
        # The next batch's number, the last loss and the last step's largest move. They are Values
        # so that compiled code carries them from one step to the next.
        self.turn, self.previous, self.moved = turn, previous, moved = [
            Value(0.0, requires_grad=False) for _ in range(3)
        ]
        self.trail = trail = Value(0.0, requires_grad=False)  # the latest places, for a `Path`
        followed: list[Value] = []  # the parameters that it has, as a callback may add others
        self.followed = followed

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
            if keeps_path:
                trail.assign(np.concatenate([trail.snapshot()[1:], place_of(followed)]))
            return number

        # These two give the loss, and whether to stop, as `Compiled.repeat` needs.
        def on_all_rows(tol: float, step_tol: float, *columns: Array) -> tuple[Array, Any]:
            before = [param.snapshot() for param in optimizer.params] if measures_moves else []
            loss = descend(*columns)
            is_met = abs(loss - previous.snapshot()) < tol
            previous.assign(loss)
            if measures_moves:
                moved.assign(move := largest_move(before, optimizer.params))
                is_met = is_met | (move < step_tol)
            return loss, is_met

        def on_next_batch(rows: Array, *columns: Array) -> tuple[Array, bool]:
            number = turn.snapshot()
            chosen = gather(rows, numpy_float(number).astype(np.intp))
            loss = descend(*[gather(column, chosen) for column in columns])
            turn.assign(number + 1)
            return loss, False

        def with_gradient(*columns: Array) -> tuple[Array, list[Array]]:
            loss, number = measure(*columns)
            return number, gradients(loss, [p for p in optimizer.params if p.requires_grad])

        def one_product(params: Any, order: int, row: Array, steps: Any, *batch: Array) -> Any:
            graph = Graph(loss_fn(*batch), params)
            return product(graph.tape(order, steps), row), (graph.has_kinks, graph.has_solvers)

        self.all: list[Compiled] = []
        self.on_all_rows = self._compiled(on_all_rows, must_compile)
        self.on_next_batch = self._compiled(on_next_batch, must_compile)
        self.on_short_batch = self._compiled(on_next_batch, must_compile)  # a program of its own
        self.with_gradient = self._compiled(with_gradient, must_compile)  # for LBFGS
        self.product = self._compiled(one_product, False)  # for the verdict
        self.loss = Compiled(loss_fn, False)  # for validation

    def _compiled(self, step: Callable[..., Any], strict: bool) -> Compiled:
        # An error about the step as a whole should name the user's function.
        step.__name__ = str(getattr(self.loss_fn, "__name__", type(self.loss_fn).__name__))
        self.all.append(Compiled(step, strict))
        return self.all[-1]

    @classmethod
    def of(cls, loss_fn: Callable[..., Value], optimizer: Optimizer, *settings: Any) -> "Steps":
        """Those of the optimizer's last fit if it was of the same function, ready for a new one."""
        steps = optimizer._compiled.fit_steps
        if steps is None or (steps.loss_fn, steps.settings) != (loss_fn, settings):
            steps = optimizer._compiled.fit_steps = cls(loss_fn, optimizer, settings)
        steps.models.look_in(loss_fn, optimizer.params)
        steps.followed[:] = optimizer.params
        steps.previous.assign(np.float64(math.nan))
        for step in (*steps.all, steps.loss):  # what kept one from compiling may be put right now
            step.refusal, step.expects_loops = None, steps.models.has_loops
        return steps

    def changed_values(self) -> list[Value]:
        """What the traced steps update: parameters, and buffers that the loss function keeps."""
        steps = self.on_all_rows, self.on_next_batch, self.on_short_batch
        return [x for step in steps for variant in step._variants for x in variant.changed_values]


class Runner:
    """Makes one run's steps: compiled, or eagerly where that is quicker or the only way.

    `planned` has the number of steps that the run is sure to make, and the most that it may.
    """

    def __init__(
        self, steps: Steps, jit: bool | None, shapes: Any, planned: tuple[int, int]
    ) -> None:
        self.steps, self.shapes, self.planned = steps, shapes, planned
        self.burst = 1  # the most steps to make in one go. It grows while they stay short
        self.why_eager, self.past = "", Past.of(steps.optimizer.params, shapes)
        self.untried: tuple[Compiled, Any] | None = None  # the last call, unless it has compiled
        # How many eager steps are to come before compiling. None until the first has shown that.
        self.wait: float | None = None
        if jit is False or is_disabled():
            self._stay_eager("jit=False" if jit is False else "compiling is switched off")
        elif jit and (reason := why_not_native()):
            raise TraceError(f"{reason}. Leave out jit=True, and fit runs eagerly.")
        elif jit or shapes in steps.compiled_for or steps.models.has_loops:
            self.wait = 0

    def _stay_eager(self, why: str) -> None:
        self.why_eager, self.wait = why, math.inf

    @property
    def is_eager(self) -> bool:
        return self.wait != 0

    def repeat(self, step: Compiled, log: np.ndarray, *args: Any) -> int:
        """Make a burst of steps, whose losses go in `log`. Gives how many: at least one."""
        log, started = log[: self.burst], time.perf_counter()
        if self.is_eager:
            results = self._eagerly(step, args, len(log))
            log[: (count := len(results))] = [loss for loss, _ in results]
        else:
            count, _ = step.repeat(log, *args)
            self._note_outcome(step)
        each = (time.perf_counter() - started) / count + 1e-9
        if count == self.burst or each * self.burst > BURST_SECONDS:
            self.burst = max(1, min(16 * self.burst, int(BURST_SECONDS / each)))
        return count

    def call(self, step: Compiled, *args: Any) -> Any:
        """Make one step, and give its result."""
        if self.is_eager:
            return self._eagerly(step, args, 1)[0]
        result = step(*args)
        self._note_outcome(step)
        return result

    def _eagerly(self, step: Compiled, args: Any, most: int) -> list[Any]:
        """The results of plain calls, until one says to stop or it is time to compile."""
        self.untried, most = (step, args), int(min(most, self.wait or 1))
        with disable_jit(), switched(loss_observer, self._plan if self.wait is None else None):
            results = [step.__wrapped__(*args)]
            while len(results) < most and not results[-1][1]:
                results.append(step.__wrapped__(*args))
        if not self.why_eager:
            self.wait = (self.wait or 1) - len(results)
            self.steps.made[self.shapes] = self.steps.made.get(self.shapes, 0) + len(results)
        return results

    def _plan(self, loss: Value) -> None:
        """Decide from the first step's graph when compiling will pay."""
        costs = costs_of(loss, self.steps.optimizer.params)
        made = self.steps.made.get(self.shapes, 0)
        self.wait = 1 + costs.steps_to_wait(*self.planned, made, self.past)

    def end(self, count: int) -> None:
        """Let the model's next fit know that this one made so many steps."""
        self.past.extend(self.steps.optimizer.params, self.shapes, count)

    def _note_outcome(self, step: Compiled) -> None:
        self.untried = None
        self.steps.compiled_for.add(self.shapes)
        if step.refusal:
            self._stay_eager(str(step.refusal))
        elif step.failure:  # under jit=True, the real call has not done as its trace did
            raise TraceError(step.failure)

    def native(self, function: Compiled, *first: Any) -> Callable[..., Any] | None:
        """A function to call between steps, as native code. It is None while the step is eager."""
        if self.is_eager:
            return None
        function.expects_loops = True

        def call(*args: Any) -> Any:
            with switched(plain_only, False):
                return function(*first, *args)

        return call

    def obstacle(self) -> str:
        """What stands in the way of compiling. If that was never tried, it traces the step now."""
        if self.why_eager or self.untried is None:
            return self.why_eager
        step, args = self.untried
        self.steps.turn.assign(0.0)
        with switched(recording, True):
            return step.obstacle(*args)
