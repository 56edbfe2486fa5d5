"""Running a step many times over: compiled, or eagerly where that is quicker or the only way."""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.modes import loss_observer, plain_only, recording, switched
from ..engine.value import Value
from ..jit.function import Compiled, TraceError, disable_jit, is_disabled, why_not_native
from .payoff import costs_of
from .steps import BURST_SECONDS, NonFinite, Steps


class Runner:
    """Runs steps in bursts that grow for as long as they stay short."""

    def __init__(self, jit: bool | None, steps: Steps, params: list[Value], shapes: Any) -> None:
        self.steps, self.params, self.shapes = steps, params, shapes
        self.burst, self.why_eager = 1, ""
        self.planned = 0, 0  # the steps that the run is sure to make, and the most that it may
        # How many eager steps are still to come before compiling, once the first has shown it.
        at_once = jit or shapes in steps.compiled_for or steps.models.has_loops
        self.wait: float | None = 0 if at_once else None
        self.last_call: tuple[Compiled, tuple[Any, ...]] | None = None  # unless it has compiled
        if jit is False or is_disabled():
            self.why_eager = "jit=False" if jit is False else "compiling is switched off"
        elif jit and (reason := why_not_native()):
            raise TraceError(f"{reason}. Leave out jit=True, and fit runs eagerly.")

    @property
    def is_eager(self) -> bool:
        return bool(self.why_eager) or self.wait != 0

    def run(self, step: Compiled, log: np.ndarray, *args: Any) -> tuple[int, bool]:
        """Make at least one step, and at most as many as `log` has room for losses."""
        log, started = log[: self.burst], time.perf_counter()
        if self.why_eager:
            count, stop = _eagerly(step.__wrapped__, log, args)
        elif self.wait == 0:
            count, stop = step.repeat(log, *args)
            self.note_outcome(step)
        else:
            log = log[: int(min(len(log), self.wait or 1))]
            count, stop = self.waiting(step, args, lambda: _eagerly(step.__wrapped__, log, args))
            self.count_eager_steps(count)
        each = (time.perf_counter() - started) / count + 1e-9
        if count == self.burst or each * self.burst > BURST_SECONDS:
            self.burst = max(1, min(16 * self.burst, int(BURST_SECONDS / each)))
        return count, stop

    def call(self, step: Compiled, *args: Any) -> Any:
        """Make one step, of a kind that gives a result of its own."""
        if not self.is_eager:
            result = step(*args)
            self.note_outcome(step)
            return result
        with disable_jit():
            if self.why_eager:
                return step.__wrapped__(*args)
            result = self.waiting(step, args, lambda: step.__wrapped__(*args))
        self.count_eager_steps(1)
        return result

    def compiled(self, function: Compiled, *first: Any) -> Callable[..., Any] | None:
        """A function that runs between steps, as native code if the step is, and else None."""
        if self.is_eager:
            return None
        function.expects_loops = True

        def call(*args: Any) -> Any:
            with switched(plain_only, False):
                return function(*first, *args)

        return call

    def waiting(self, step: Compiled, args: tuple[Any, ...], call: Callable[[], Any]) -> Any:
        """Make a call eagerly, since compiling would not pay yet. The first tells when it will."""
        self.last_call = step, args
        with switched(loss_observer, self._plan if self.wait is None else None):
            return call()

    def _plan(self, loss: Value) -> None:
        made = self.steps.made.get(self.shapes, 0)
        self.wait = 1 + costs_of(loss, self.params).steps_to_wait(*self.planned, made)

    def count_eager_steps(self, count: int) -> None:
        self.wait = (self.wait or 1) - count
        self.steps.made[self.shapes] = self.steps.made.get(self.shapes, 0) + count

    def note_outcome(self, step: Compiled) -> None:
        """After a call through the compiler."""
        self.last_call = None
        self.steps.compiled_for.add(self.shapes)
        if step.refusal:
            self.why_eager = str(step.refusal)
        elif step.failure:  # under jit=True, the real call has belied its trace
            raise TraceError(step.failure)

    def obstacle(self) -> str | Callable[[], str]:
        """What stood in the way of compiling. If that was never tried, a function that tries it."""
        if self.why_eager or self.last_call is None:
            return self.why_eager
        return functools.partial(_obstacle, self.steps, *self.last_call)


def _obstacle(steps: Steps, step: Compiled, args: tuple[Any, ...]) -> str:
    steps.turn.assign(0.0)
    with switched(recording, True):
        return step.obstacle(*args)


def _eagerly(step: Callable[..., Any], log: np.ndarray, args: tuple[Any, ...]) -> tuple[int, bool]:
    stop = False
    with disable_jit():
        for count in range(len(log)):
            try:
                log[count], stop = step(*args)
            except NonFinite as error:
                error.good_steps = count
                raise
            if stop:
                break
    return count + 1, stop
