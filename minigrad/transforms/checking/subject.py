"""The function under test, as a map from float64 numbers to a vector."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import random
from ...core.arrays import FLOAT64, as_array, as_floats, is_table, unboxed
from ...core.modes import recording, switched
from ...core.standin import Array
from ...core.trees import leaves, located, mapped, matched, rebuilt
from ...engine.graph import Leaf
from ...engine.snapshot import borrowed
from ...engine.tables import like
from ...engine.value import Value, wrap
from ..tape import Tape, as_value, joined


class Variable(NamedTuple):
    name: str
    value: Value
    numbers: np.ndarray  # float64


def _is_module(x: Any) -> bool:
    return hasattr(x, "named_parameters")


def _kind(x: Any) -> str:
    """NumPy's letter for the kind of number in a plain argument, or "" if it holds none."""
    if isinstance(x, Value) or not (isinstance(x, (int, float)) or hasattr(x, "__array__")):
        return ""
    return np.asarray(as_array(x)).dtype.kind if np.asarray(x).dtype.kind in "fiuO" else ""


def numbers_of(x: Any) -> np.ndarray:
    """A float64 copy of a Value's numbers, or of any others."""
    x = as_array(x)
    return np.array(as_floats(x.raw if isinstance(x, Value) else x, FLOAT64))


class Subject:
    """Finds what to vary. The user's Values are changed in place, so that closures see it too."""

    def __init__(self, f: Callable[..., Any], args: tuple[Any, ...], analytic: Any) -> None:
        self.f, self.analytic = f, analytic
        self.modules: list[Any] = [x for x in (f, *leaves(args)) if _is_module(x)]
        self.given = args
        self.random_words = random.stream.get().words
        values = [x for x in leaves(args) if isinstance(x, Value)]
        buffers = [buffer for module in self.modules for buffer in module.buffers()]
        values += [x for module in self.modules for x in module.parameters()]
        values += [x for x in buffers if isinstance(x, Value)]
        self.values = {x: numbers_of(x) for x in values}
        self.trained = {x for x in values if x.requires_grad}
        self.counters = [(x, x.copy()) for x in buffers if not isinstance(x, Value)]
        self.variables: list[Variable] = []
        self.by_hand: list[np.ndarray] = []
        self.epsilon = float(np.finfo(FLOAT64).eps)

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Choose the variables, and afterwards leave the user's objects as they were."""
        with borrowed(self.values):
            try:
                self._reset()
                self._choose()
                yield
            finally:
                self._reset()

    def _reset(self) -> None:
        for x, numbers in self.values.items():
            x.assign(unboxed(numbers.copy()))
            x.node = None
        for counter, start in self.counters:
            counter[...] = start
        random.stream.get().words = self.random_words  # the same dropout mask every time

    def _choose(self) -> None:
        layout = mapped(lambda x: dict(x.named_parameters()) if _is_module(x) else x, self.given)
        found = list(located(layout, "args"))
        if self.analytic:
            claims = self._claims(layout)
        else:
            if _is_module(self.f):
                found += [(f"f.{name}", x) for name, x in self.modules[0].named_parameters()]
            # Integers are labels or sizes, unless there is nothing else to check.
            kinds = "f" if self.trained or any(_kind(x) == "f" for _, x in found) else "iu"
            claims = [
                (x in self.trained if isinstance(x, Value) else _kind(x) in set(kinds)) or None
                for _, x in found
            ]

        made = []
        for (name, x), claim in zip(found, claims):
            if not isinstance(x, Value):
                if claim is not None:
                    x = Value(numbers_of(x))
                    self.values[x] = numbers_of(x)
                made.append(x)
            if claim is not None and not any(x is known.value for known in self.variables):
                self.variables.append(Variable(name, x, self.values[x]))
                if self.analytic:
                    self.by_hand.append(_conformed(claim, self.variables[-1]))
        if not self.variables:
            raise ValueError("there is nothing to check: pass the numbers to vary as arguments")
        plain = iter(made)
        self.made = {x for x in made if isinstance(x, Value)}
        self.args = rebuilt(
            self.given,
            (
                x if isinstance(x, Value) or _is_module(x) else next(plain)
                for x in leaves(self.given)
            ),
        )

    def _claims(self, layout: tuple[Any, ...]) -> list[Any]:
        given = mapped(lambda x: numbers_of(x)[()] if _kind(x) == "f" else x, self.given)
        with switched(recording, False):
            claims = self.analytic(*given)
        if len(layout) == 1:
            wrapped = type(claims) is tuple and len(claims) == 1 and _is_one_item(layout[0])
            claims = claims if wrapped else (claims,)
        elif not np.iterable(claims) or len(list(claims)) != len(layout):
            raise ValueError(
                f"analytic must return {len(layout)} gradients, one for each argument, "
                "with None for any that is not to be checked"
            )
        return matched(layout, claims, "analytic's result")

    def _arguments(self, in_form_of: Callable[[Any, Value], Any]) -> Any:
        """The arguments for a run, with each Value that we made in the form that was given."""
        items = (
            in_form_of(given, x) if isinstance(x, Value) and x in self.made else _fresh(x)
            for given, x in zip(leaves(self.given), leaves(self.args))
        )
        return rebuilt(self.args, items)

    def plain_result(self) -> np.ndarray | None:
        """What the function gives for plain numbers, or None if it works only on Values."""
        self._reset()
        try:
            result = self.f(*self._arguments(_plain))
            return np.concatenate([numbers_of(x).ravel() for x in leaves(result)])
        except (TypeError, AttributeError, ValueError, ArithmeticError):
            return None

    def tape(self, order: int, moved: tuple[Variable, int, float] | None = None) -> Tape:
        """A run of the function, with one entry moved. From order 2, a run of its gradient."""
        self._reset()
        if moved:
            variable, entry, number = moved
            numbers = variable.numbers.copy()
            numbers.flat[entry] = number
            variable.value.assign(unboxed(numbers))
        by_hand = self.analytic is not None and order == 1
        for x in () if by_hand else (*self.trained, *(v.value for v in self.variables)):
            x.node = Leaf()
        inputs = [wrap(v.value.raw, v.value.node) for v in self.variables]
        with switched(recording, not by_hand):
            outputs = [as_value(as_array(x)) for x in leaves(self.f(*self._arguments(like)))]
            self.epsilon = max([self.epsilon, *(float(np.finfo(x.dtype).eps) for x in outputs)])
            tape = Tape(joined(outputs), inputs)
            for _ in range(order - 1):
                tape = Tape(joined(tape.pull(_weights(tape.output), record=True)), inputs)
        self.result_shapes: Sequence[tuple[int, ...]] = [x.shape for x in outputs]
        return tape


def _is_one_item(x: Any) -> bool:
    return not isinstance(x, (tuple, list)) or len(x) != 1


def _plain(given: Any, value: Value) -> Any:
    """What was given, in float64."""
    if isinstance(given, np.ndarray) or hasattr(given, "iloc"):
        return given.astype(FLOAT64)
    return given if is_table(given) else numbers_of(value)[()]


def _fresh(x: Any) -> Any:
    return x.copy() if type(x) is np.ndarray else x


def _weights(output: Value) -> Array:
    """Unequal, so that mistakes in different entries do not cancel."""
    weights = np.random.default_rng(0).uniform(0.5, 1.5, output.shape)
    return (weights if output.size > 1 else np.ones(output.shape)).astype(output.dtype)


def _conformed(claim: Any, variable: Variable) -> np.ndarray:
    numbers = numbers_of(claim)
    if numbers.shape != variable.numbers.shape:
        raise ValueError(
            f"analytic gave shape {numbers.shape} for {variable.name}, "
            f"which has shape {variable.numbers.shape}"
        )
    return numbers
