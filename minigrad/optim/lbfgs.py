"""`LBFGS`: the optimizer that needs no learning rate."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..core.arrays import FLOAT64, unboxed
from ..core.checks import whole
from ..core.interrupts import completely
from ..core.loops import Unsolved
from ..core.modes import recording, switched
from ..engine.value import Value
from .curvature import Point, Problem, as_vector
from .landscape import Landscape, examine
from .optimizer import Optimizer, Params, State
from .quasi_newton import NEW, RESUMED, History, iterate
from .surface import Differences

Evaluate = Callable[[], tuple[float, list[Any]]]  # the loss and its gradients, as things stand
# The landscape, from so many products with the Hessian, or else from differences of gradients.
Examine = Callable[[int, Callable[[], Landscape]], Landscape]


class NotFiniteAtTheStart(ArithmeticError):
    """There is no earlier point to back off to."""


class LBFGS(Optimizer):
    """Finds a minimum of a smooth loss over all the rows, with no rate, tolerance or scaling.

    `bounds` maps a parameter to `(low, high)`, each a number, an array or None. `max_iter` is
    the most iterations in one `step(closure)`, and `history_size` how many it learns from.

    >>> slope = Value(0.0)
    >>> def ssr(x, y):
    ...     return ((y - slope * x) ** 2).sum()
    >>> mg.fit(ssr, mg.optim.LBFGS([slope]), ([1000, 2000], [3, 6])).converged
    True
    >>> round(slope.data, 12)
    0.003
    """

    batch_size = None
    epochs = 1000

    def __init__(
        self,
        params: Params,
        bounds: Mapping[Value, tuple[Any, Any]] | None = None,
        *,
        max_iter: int = 20,
        history_size: int = 20,
        **others: Any,
    ) -> None:
        if others.keys() & {"lr", "learning_rate"}:
            raise TypeError(_NO_RATE)
        super().__init__(params, 1.0, max_iter=max_iter, history_size=history_size, **others)
        self._history: State = {}  # apart from `state`, so that a compiled closure outlives a step
        if not isinstance(bounds, Mapping | None):
            raise TypeError(f"bounds must be a dict such as {{param: (0, None)}}, not {bounds!r}")
        if not set(self.params).issuperset(bounds or ()):
            raise ValueError("a key of `bounds` is not one of the optimizer's parameters")
        self.bounds = {param: _limits(param, pair) for param, pair in (bounds or {}).items()}

    def _checked(self, options: dict[str, Any]) -> dict[str, Any]:
        if unknown := sorted(options.keys() - {"lr", "max_iter", "history_size"}):
            raise TypeError(
                f"LBFGS has no option {', '.join(unknown)}: it chooses its own steps and when to "
                "stop, and a penalty or a change of sign belongs in the loss"
            )
        whole("max_iter", options["max_iter"])
        whole("history_size", options["history_size"])
        return super()._checked(options)

    def _fitted(self, state: State, param: Value) -> State:
        return state  # it is float64, whatever the parameters are

    def state_dict(self) -> dict[str, Any]:
        """A copy of the options and the history, which is the first parameter's state."""
        saved = super().state_dict()
        saved["state"][0] = copy.deepcopy(self._history)
        return saved

    def _become(self, options: list[dict[str, Any]], states: list[State]) -> None:
        super()._become(options, [])
        self._history = states[0]

    @property
    def trained(self) -> list[Value]:
        """The parameters that are not frozen."""
        return [param for param in self.params if param.requires_grad]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Make up to `max_iter` iterations, and give the loss from before them.

        `closure` computes the loss, calls `backward()` on it and returns it.
        """
        if closure is None:
            raise TypeError(
                "LBFGS takes the loss at several points: use mg.fit, or call step(closure) with "
                "a function that computes the loss, calls backward() and returns the loss"
            )
        first: list[Any] = []

        def evaluate() -> tuple[float, list[Any]]:
            self.zero_grad()
            with switched(recording, True):
                loss = closure()
            if loss is None or not any(p.node and p.node.unspent for p in self.trained):  # type: ignore[attr-defined]
                raise RuntimeError("the closure must call backward() on the loss, and return it")
            first[:] = first or [loss]
            level = loss.item() if isinstance(loss, Value) else float(loss)
            return level, [param.grad for param in self.trained]

        for _ in zip(range(self.param_groups[0]["max_iter"]), self._iterations(evaluate)):
            pass
        return first[0]

    def _iterations(
        self, evaluate: Evaluate, examine_by: Examine = lambda most, differences: differences()
    ) -> Iterator[tuple[Point, Point]]:
        """Gives where each iteration began and ended, and leaves the parameters at the latter."""
        params, state, options = self.trained, self._history, self._shared_options()
        if not any(param.size for param in params):
            raise RuntimeError("every parameter is frozen: set `requires_grad = True` on one")
        ends = np.cumsum([param.size for param in params]).tolist()
        unsolved: list[Unsolved] = []  # the last that a trial met

        def move(place: np.ndarray) -> None:
            for param, start, end in zip(params, [0, *ends], ends):
                param.assign(unboxed(place[start:end].astype(param.dtype).reshape(param.shape)))

        def point() -> Point:
            level, grads = evaluate()
            gradient = as_vector(grads)
            is_finite = math.isfinite(level) and np.isfinite(gradient).all()
            place = as_vector([param.snapshot() for param in params])  # as float32 has rounded it
            return Point(place, level if is_finite else math.inf, gradient)

        def trial(place: np.ndarray) -> Point:
            move(place)
            try:
                return point()
            except Unsolved as error:
                unsolved[:] = [error]
            except (ValueError, ArithmeticError):  # such as a matrix that is not positive definite
                pass
            return Point(place, math.inf, np.zeros_like(place))

        def look(here: Point, history: History) -> Landscape:
            move(here.place)
            most = 100 * 2 ** history["looks"]  # the less one look was enough, the wider the next
            nearby = Differences(problem, here, history["units"])
            return examine_by(most, lambda: examine(nearby, problem, here.place, most))

        def settle(place: np.ndarray, history: State) -> None:
            move(place)
            state.update(history)

        problem = Problem(trial, params, self.bounds)
        start = as_vector([param.snapshot() for param in params])
        try:
            move(np.clip(start, problem.low, problem.high))
            if (here := point()).level == math.inf:
                raise NotFiniteAtTheStart(
                    "the loss or its gradient is not finite before any update: check the starting "
                    "values, and look in the loss for a log or a root at zero or below"
                )
        except BaseException:
            completely(move, start)
            raise
        which = [param.requires_grad for param in self.params]
        history = NEW | (state if state.get("trained") == which else {})
        if history["end"] or history.get("level") != here.level:  # the loss may be another now
            history |= RESUMED | {"trained": which}
        while True:
            before = here
            try:
                here, history = iterate(problem, here, history, options["history_size"], look)
            finally:
                seen = {"level": here.level, "steepest": float(np.max(abs(here.gradient)))}
                completely(settle, here.place, history | seen)
            if history["end"] == "edge" and unsolved:  # its message has the remedy
                raise unsolved[0]
            yield before, here
            if history["end"]:
                return

    def _shared_options(self) -> dict[str, Any]:
        for group in self.param_groups:
            if group["lr"] != 1:
                raise ValueError(_NO_RATE)
            if any(group[name] != self.param_groups[0][name] for name in self.defaults):
                raise ValueError("LBFGS moves all its groups as one: give them the same options")
        return self.param_groups[0]

    def __repr__(self) -> str:
        return super().__repr__().replace("lr=1.0, ", "")


_NO_RATE = "LBFGS chooses the length of each step: give it no `lr` and no schedule"


def _limits(param: Value, pair: Any) -> tuple[np.ndarray, np.ndarray]:
    """A parameter's bounds in its shape, rounded inwards to its dtype."""
    try:
        low, high = (
            np.broadcast_to(np.asarray(far if side is None else side, FLOAT64), param.shape)
            for side, far in zip(pair, (-math.inf, math.inf), strict=True)
        )
    except (TypeError, ValueError):
        raise ValueError(
            f"a parameter of shape {param.shape} needs bounds (low, high), each None, a number or "
            f"an array of that shape, not {pair!r}"
        ) from None
    if not np.all((low <= high) & (low < math.inf) & (high > -math.inf)):
        raise ValueError(f"no number lies within the bounds {pair!r}: write (low, high)")
    least, most = low.astype(param.dtype), high.astype(param.dtype)
    least = np.where(least < low, np.nextafter(least, most), least)
    return least, np.where(most > high, np.nextafter(most, least), most)
