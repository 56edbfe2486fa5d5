"""`gradcheck`: compares the derivatives that autograd or a user claims with finite differences."""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import random
from ..core.arrays import FLOAT64, copied, unboxed
from ..core.checks import whole
from ..core.modes import checks_pairing, plain_only, recording, switched
from ..core.reading import as_array, as_floats, is_table
from ..core.trees import leaves, located, mapped, matched, rebuilt
from ..engine.graph import Leaf
from ..engine.snapshot import borrowed
from ..engine.tables import like
from ..engine.value import Value
from .batching import bare
from .differences import judged, likeness
from .modules import is_module
from .tape import Tape, as_value, cut, joined

MOST_DERIVATIVES = 25_000_000
_SEED = -2.0  # not 1, so that a rule which ignores its `g`, or the sign of it, is caught


class GradcheckError(AssertionError):
    """A derivative differs from finite differences. The attributes give the worst entry."""

    __module__ = "minigrad"

    argument: str
    index: tuple[int, ...]
    claimed: float
    numeric: float


class KinkWarning(UserWarning):
    """The function has no derivative at the point that `gradcheck` was given."""


class _Finding(NamedTuple):
    """One derivative that is wrong, or at a kink."""

    is_wrong: bool
    variable: Value
    entry: int  # of the variable
    result: int  # the entry of the result
    claimed: float
    numeric: float
    sides: tuple[float, float] | None  # at a kink, the slope to the left and to the right


def gradcheck(
    f: Callable[..., Any],
    *args: Any,
    analytic: Any = None,
    vjp: Callable[..., Any] | None = None,
    order: int = 1,
    rtol: float = 1e-6,
    atol: float = 1e-10,
) -> bool:
    """Check the derivatives of `f(*args)` up to some order against finite differences, in float64.

    It varies every float, every Value that needs a gradient and every module's parameters, at any
    depth of lists, tuples and dicts, and leaves them as they were. To check a gradient that you
    derived, pass `analytic`: an item or None for each argument, or a function of `*args` that gives
    them. To check a backward pass, pass `vjp(g, *args)`, where `g` is the result's gradient.

    It returns True, or raises `GradcheckError` with the worst entry and a line for each argument.
    At a kink, any slope between those on its two sides passes, with a `KinkWarning`.

    >>> mg.gradcheck(lambda x: np.sin(x).sum(), np.array([1.0, 2.0]), order=2)
    True
    >>> mg.gradcheck(lambda x: x**3, 2.0, analytic=lambda x: 3 * x)
    Traceback (most recent call last):
    minigrad.GradcheckError: the derivative by x is wrong: analytic gives 6,
    but finite differences give 12 (1 of 1 wrong)
      x: 1 of 1 wrong. It is the right gradient times 0.5: look for a constant factor
    """
    whole("order", order)
    if vjp is not None and (analytic is not None or not callable(vjp)):
        raise ValueError("pass a function as vjp=, or else gradients as analytic=, but not both")
    subject = _Subject(f, args, analytic, vjp)
    kinks: list[_Finding] = []
    with (
        switched(plain_only, True),
        switched(checks_pairing, False),
        np.errstate(all="ignore"),
        borrowed(subject.start),
    ):
        try:
            subject.choose_variables()
            while subject.order < order and not kinks:  # at a kink, no higher derivative exists
                subject.order += 1
                kinks = _check(subject, rtol, atol)
        finally:
            subject.reset()
    if kinks:
        problem = f"{_describe(subject, kinks[0])} ({len(kinks)} such). Check at another point too."
        warnings.warn(problem, KinkWarning, stacklevel=2)
    return True


class _Subject:
    """The function under test. The user's Values are varied in place, so closures see it too."""

    def __init__(
        self, f: Callable[..., Any], args: tuple[Any, ...], analytic: Any, vjp: Any
    ) -> None:
        self.f, self.given, self.analytic, self.vjp = f, args, analytic, vjp
        self.author = "vjp" if vjp is not None else "" if analytic is None else "analytic"
        self.args = mapped(lambda x: Value(_numbers(x)) if _kind(x) else x, args)
        modules: list[Any] = list(filter(is_module, [f, *leaves(args)]))
        state = [x for module in modules for x in (*module.parameters(), *module.buffers())]
        self.trained = {x for x in leaves(args) + state if isinstance(x, Value) and x.requires_grad}
        # What each run starts from: the Values, any integer buffers, and the same dropout mask.
        self.start = {x: _numbers(x) for x in leaves(self.args) + state if isinstance(x, Value)}
        self.counters = [(x, x.copy()) for x in state if not isinstance(x, Value)]
        self.random_words = random.stream.get().words
        self.names: dict[Value, str] = {}  # of the variables
        self.places: list[int] = []  # where their gradients are, among those given by hand
        self.is_rough = False  # those were computed beforehand, in float32
        self.order = 0  # of the derivatives that are being checked
        self.epsilon = float(np.finfo(FLOAT64).eps)  # the precision of the results

    @property
    def is_by_hand(self) -> bool:
        return bool(self.author) and self.order == 1

    def reset(self) -> None:
        for x, numbers in self.start.items():
            x.assign(unboxed(numbers.copy()))
            x.node = None
        for counter, start in self.counters:
            counter[...] = start
        random.stream.get().words = self.random_words

    def choose_variables(self) -> None:
        self.reset()
        args, given = mapped(_parameters_if_any, self.args), mapped(_parameters_if_any, self.given)
        found = [pair for named in zip(args, _names(self.f, len(args))) for pair in located(*named)]
        if self.author:
            claims = self.by_hand(0)
            dtypes = [getattr(claim, "dtype", FLOAT64) for claim in claims]
            self.is_rough = not callable(self.vjp or self.analytic) and np.float32 in dtypes
        else:
            own = self.f.named_parameters() if is_module(self.f) else []  # type: ignore[attr-defined]
            found += [(f"f.{name}", x) for name, x in own]
            given = leaves(given) + [x for _, x in own]
            # Integers are labels or sizes, unless there is nothing else to check.
            kinds = {"f"} if self.trained or "f" in map(_kind, given) else {"i", "u"}
            trained = set(map(id, self.trained))
            claims = [(id(x) in trained or _kind(x) in kinds) or None for x in given]
        for place, ((name, x), claim) in enumerate(zip(found, claims)):
            if claim is not None and isinstance(x, Value) and x not in self.names:
                self.names[x] = name
                self.places.append(place)
                if self.author and (shape := _numbers(claim).shape) != x.shape:
                    hint = ": it looks transposed" if shape == x.shape[::-1] else ""
                    raise ValueError(
                        f"{self.author} gave shape {shape} for {name}, of shape {x.shape}{hint}"
                    )
        if not self.names:
            raise ValueError(
                "there is nothing to check: pass the numbers to vary as arguments, and return "
                "any gradients that you compute by hand"
            )

    def by_hand(self, row: int) -> list[Any]:
        """The user's gradients of one entry of the result, for each leaf of the arguments."""

        def call(function: Any, *first: Any) -> Any:
            self.reset()
            for x in self.trained:  # so that a module does not look frozen
                x.node = Leaf()
            given = mapped(lambda x: _numbers(x)[()] if _kind(x) == "f" else x, self.given)
            with switched(recording, False):
                return function(*first, *given)

        if self.vjp is None:
            claims = call(self.analytic) if callable(self.analytic) else self.analytic
        else:
            result = call(self.f)  # each time, since a backward pass may use up what it has kept
            outputs = list(map(_numbers, leaves(result)))
            g = _SEED * (np.arange(sum(y.size for y in outputs)) == row)
            parts = (part.reshape(y.shape)[()] for part, y in zip(cut(g, outputs), outputs))
            claims = call(self.vjp, rebuilt(result, parts))
        layout = mapped(_parameters_if_any, self.given)
        if len(layout) == 1:  # its gradient may come bare, or in a tuple of one
            is_one_long = isinstance(layout[0], (tuple, list)) and len(layout[0]) == 1
            is_wrapped = type(claims) is tuple and len(claims) == 1 and not is_one_long
            claims = claims if is_wrapped else (claims,)
        elif not np.iterable(claims) or len(list(claims)) != len(layout):
            raise ValueError(
                f"{self.author} must give {len(layout)} gradients, one for each argument, "
                "with None for any that is not to be checked"
            )
        return matched(layout, claims, f"{self.author}'s result")

    def _call(self, form: Callable[[Any, Value], Any]) -> list[Any]:
        """The results. A plain argument that is varied is passed as `form(argument, variable)`."""

        def passed(given: Any, x: Any) -> Any:
            if given is not x and x in self.names:
                return form(given, x)
            return given if isinstance(given, Value) else copied(given)

        items = map(passed, leaves(self.given), leaves(self.args))
        return leaves(self.f(*rebuilt(self.args, items)))

    def plain_result(self) -> np.ndarray | None:
        """What the function gives for plain numbers, or None if it works only on Values."""
        pairs = zip(leaves(self.given), leaves(self.args))
        if not any(given is not x and x in self.names for given, x in pairs):
            return None  # the user has passed Values
        self.reset()
        try:
            return np.concatenate([_numbers(x).ravel() for x in self._call(_in_float64)])
        except (TypeError, AttributeError, ValueError, ArithmeticError):
            return None

    def run(self, moved: tuple[Value, int, float] | None = None) -> Tape:
        """A run of the function, with one entry moved. From order 2, a run of its gradient."""
        self.reset()
        if moved:
            variable, entry, number = moved
            numbers = self.start[variable].copy()
            numbers.flat[entry] = number
            variable.assign(unboxed(numbers))
        for x in (*self.trained, *self.names):
            x.node = None if self.is_by_hand else Leaf()
        inputs = [x.twin() for x in self.names]  # which a write in `f` does not change
        with switched(recording, not self.is_by_hand):
            outputs = list(map(as_value, self._call(like)))
            self.epsilon = max([self.epsilon, *(float(np.finfo(x.dtype).eps) for x in outputs)])
            self.result_shapes = [x.shape for x in outputs]
            tape = Tape(joined(outputs), inputs)
            for _ in range(self.order - 1):
                # The weights are unequal, so that mistakes in different entries do not cancel.
                shape, dtype = tape.output.shape, tape.output.dtype
                weights = np.random.default_rng(0).uniform(0.5, 1.5, shape)
                weights = weights if tape.output.size > 1 else np.ones(shape)
                tape = Tape(joined(tape.pull(weights.astype(dtype), record=True)), inputs)
        return tape


def _names(f: Any, count: int) -> list[str]:
    """What the function calls its first arguments."""
    try:
        bound = inspect.signature(f.forward if is_module(f) else f).bind_partial(*range(count))
    except (TypeError, ValueError):  # it has no signature to go by
        return [f"args[{i}]" for i in range(count)]
    return [path for name, item in bound.arguments.items() for path, _ in located(item, name)]


def _parameters_if_any(x: Any) -> Any:
    return dict(x.named_parameters()) if is_module(x) else x


def _kind(x: Any) -> str:
    """NumPy's letter for the kind of number in a plain argument, or "" if it holds none."""
    if isinstance(x, Value) or not (isinstance(x, (int, float)) or hasattr(x, "__array__")):
        return ""
    return np.asarray(as_array(x)).dtype.kind if np.asarray(x).dtype.kind in "fiuO" else ""


def _numbers(x: Any) -> np.ndarray:
    """A float64 copy of a Value's numbers, or of any others."""
    return np.array(as_floats(bare(as_array(x)), FLOAT64))


def _in_float64(given: Any, variable: Value) -> Any:
    if isinstance(given, np.ndarray) or hasattr(given, "iloc"):
        return given.astype(FLOAT64)
    return given if is_table(given) else _numbers(variable)[()]


def _check(subject: _Subject, rtol: float, atol: float) -> list[_Finding]:
    """Raise if a derivative of the present order is wrong. Gives those that are at a kink."""
    tape = subject.run()
    here = _numbers(tape.output).ravel()
    if np.isnan(here).any():
        raise ValueError("the function gives NaN at this point: see mg.detect_anomaly")
    # Right derivatives are no use if they are another function's.
    if subject.order == 1 and (plain := subject.plain_result()) is not None:
        # A layer rounds a plain input to float32, and leaves a Value as it is.
        slack = 1e-5 * np.abs(here[np.isfinite(here)]).max(initial=1)
        if plain.shape != here.shape or not np.allclose(plain, here, rtol=0, atol=slack):
            raise GradcheckError(
                f"the function gives {plain} when called plainly, but {here} when differentiated: "
                "look for a test of an argument's type, random numbers, or state that it changes"
            )
    findings: list[_Finding] = []
    lines, matrices = "", _claims(subject, tape)
    if subject.is_rough and subject.is_by_hand:
        largest = max(np.abs(x[np.isfinite(x)]).max(initial=0) for x in matrices)
        atol = max(atol, 1e-5 * largest)
    for (variable, name), claims in zip(subject.names.items(), matrices):
        measured, own = np.empty_like(claims), []
        for entry, claimed in enumerate(claims.T):
            measured[:, entry], found = _measure(
                subject, variable, entry, here, claimed, rtol, atol
            )
            own += found
        findings += own
        if mistakes := sum(finding.is_wrong for finding in own):
            hint = likeness(claims, measured, variable.shape)
            lines += f"\n  {name}: {mistakes} of {claims.size} wrong{hint and '. '}{hint}"
        else:
            lines += f"\n  {name}: {'at a kink' if own else 'right'}"
    if wrong := [finding for finding in findings if finding.is_wrong]:
        worst = max(
            wrong,
            key=lambda x: (not x.sides, np.nan_to_num(abs(x.claimed - x.numeric), nan=np.inf)),
        )
        count = here.size * sum(x.size for x in tape.inputs)
        error = GradcheckError(
            f"{_describe(subject, worst)} ({len(wrong)} of {count} wrong){lines}"
        )
        error.argument = subject.names[worst.variable]
        error.index = tuple(map(int, np.unravel_index(worst.entry, worst.variable.shape)))
        error.claimed, error.numeric = float(worst.claimed), float(worst.numeric)
        raise error
    return findings


def _claims(subject: _Subject, tape: Tape) -> list[np.ndarray]:
    """For each variable, its claimed Jacobian."""
    output = tape.output
    if subject.is_by_hand and subject.vjp is None:
        if output.size != 1:
            raise ValueError(
                f"analytic= needs a scalar function, not one of shape {output.shape}: to check a "
                "backward pass, use vjp=lambda g, *args: gradients"
            )
        claims = subject.by_hand(0)
        return [_numbers(claims[place]).reshape(1, -1) for place in subject.places]
    if output.size * sum(x.size for x in tape.inputs) > MOST_DERIVATIVES:
        raise ValueError(
            f"there are over {MOST_DERIVATIVES:,} derivatives to check: use smaller arguments"
        )
    matrices = [np.empty((output.size, x.size)) for x in tape.inputs]
    for row in range(output.size):
        if subject.is_by_hand:
            claims = subject.by_hand(row)
            grads = [claims[place] for place in subject.places]
        else:
            used = np.eye(1, output.size, row, output.dtype).reshape(output.shape)
            grads = tape.pull(_SEED * used, False, used)
        for matrix, grad in zip(matrices, grads):
            matrix[row] = _numbers(grad).ravel() / _SEED
    return matrices


def _measure(
    subject: _Subject, x: Value, entry: int, here: np.ndarray, claimed: np.ndarray, *slack: float
) -> tuple[np.ndarray, list[_Finding]]:
    """The derivatives by one entry of one variable, and the mistakes and kinks among the claims."""
    refused: list[float] = []

    def line(number: float) -> np.ndarray:
        try:
            return _numbers(subject.run((x, entry, number)).output).ravel()
        except (ValueError, IndexError):  # it is out of range, as a label of 1.001 is
            refused.append(number)
            return np.full_like(here, math.nan)

    start = subject.start[x].item(entry)
    numeric, wrong, kinked, slopes = judged(line, start, here, claimed, subject.epsilon, *slack)
    if refused:  # the function's own range ends here, which is no kink to warn of
        kinked &= np.isfinite(slopes.central)
    found = []
    for i in np.flatnonzero(wrong | kinked).tolist():
        sides = (slopes.left[i], slopes.right[i]) if kinked[i] else None
        found.append(_Finding(wrong[i], x, entry, i, claimed[i], numeric[i], sides))
    return numeric, found


def _entry_name(arrays: list[tuple[str, tuple[int, ...]]], entry: int) -> str:
    """Name an entry, counted through several arrays that each have a name and a shape."""
    for name, shape in arrays:
        if entry < math.prod(shape):
            return f"{name} at {list(map(int, np.unravel_index(entry, shape)))}" if shape else name
        entry -= math.prod(shape)
    raise IndexError(entry)


def _describe(subject: _Subject, finding: _Finding) -> str:
    variable, shapes = finding.variable, subject.result_shapes
    by = _entry_name([(subject.names[variable], variable.shape)], finding.entry)
    which = f"by {by}"
    if subject.order > 1:
        first = _entry_name([(name, x.shape) for x, name in subject.names.items()], finding.result)
        which = f"of order {subject.order} by {first} and {by}"
    elif sum(map(math.prod, shapes)) != 1:
        names = [f"result {i}" for i in range(len(shapes))] if len(shapes) > 1 else ["the result"]
        which = f"of {_entry_name(list(zip(names, shapes)), finding.result)} by {by}"
    source = subject.author if subject.is_by_hand else "autograd"
    if not finding.sides:
        return (
            f"the derivative {which} is wrong: {source} gives {finding.claimed:.8g}, but finite "
            f"differences give {finding.numeric:.8g}"
        )
    left, right = finding.sides
    return (
        f"the derivative {which} is at a kink: the slope is {left:.4g} to the left and {right:.4g} "
        f"to the right, and {source} gives {finding.claimed:.4g}"
        + (", which is not between them" if finding.is_wrong else "")
    )
