"""`gradcheck`, and what it reports."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.checks import whole
from ...core.modes import checks_pairing, plain_only, switched
from ..tape import Tape
from .differences import judged
from .subject import Subject, Variable, numbers_of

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
    excess: float
    variable: Variable
    entry: int
    result: int
    claimed: float
    numeric: float
    sides: tuple[float, float] | None  # at a kink, the slope to the left and to the right


def gradcheck(
    f: Callable[..., Any],
    *args: Any,
    analytic: Callable[..., Any] | None = None,
    order: int = 1,
    rtol: float = 1e-6,
    atol: float = 1e-10,
) -> bool:
    """Check the derivatives of `f(*args)` up to some order against finite differences, in float64.

    It varies every float, every Value that needs a gradient and every module's parameters, at any
    depth of lists, tuples and dicts, and leaves them as they were. To check a gradient that you
    derived, pass it as `analytic(*args)`, with an item or None for each argument.

    It returns True, or raises `GradcheckError` with the worst entry. At a kink, any slope between
    those on its two sides passes, with a `KinkWarning`.

    >>> mg.gradcheck(lambda x: np.sin(x).sum(), np.array([1.0, 2.0]), order=2)
    True
    >>> mg.gradcheck(lambda x: x**3, 2.0, analytic=lambda x: 3 * x)
    Traceback (most recent call last):
    minigrad.GradcheckError: the derivative by args[0] is wrong: analytic gives 6,
    but finite differences give 12 (1 of 1 wrong)
    """
    whole("order", order)
    subject = Subject(f, args, analytic)
    kinks = []
    with (
        switched(plain_only, True),
        switched(checks_pairing, False),
        np.errstate(all="ignore"),
        subject.borrowed(),
    ):
        for level in range(1, order + 1):
            tape = subject.tape(level)
            if level == 1:
                _compare_with_plain(subject, tape)
            findings = list(_findings(subject, tape, level, rtol, atol))
            if wrong := [finding for finding in findings if finding.excess > 1]:
                count = tape.output.size * sum(x.size for x in tape.inputs)
                raise _error(subject, level, wrong, count)
            if findings:  # no higher derivative exists there either
                kinks.append(f"{_kink(subject, level, findings[0])} ({len(findings)} such)")
                break
    for kink in kinks:
        warnings.warn(f"{kink}. Check at another point too.", KinkWarning, stacklevel=2)
    return True


def _compare_with_plain(subject: Subject, tape: Tape) -> None:
    """Right derivatives are no use if they are another function's."""
    plain, here = subject.plain_result() if subject.made else None, numbers_of(tape.output).ravel()
    if plain is None or np.isnan(here).any():
        return
    # A layer rounds a plain input to float32, and leaves a Value as it is.
    slack = 1e-5 * np.abs(here[np.isfinite(here)]).max(initial=1)
    if plain.shape != here.shape or not np.allclose(plain, here, rtol=0, atol=slack):
        raise GradcheckError(
            f"the function gives {plain} when called plainly, but {here} when differentiated: "
            "look for a test of an argument's type, random numbers, or state that it changes"
        )


def _findings(
    subject: Subject, tape: Tape, level: int, rtol: float, atol: float
) -> Iterator[_Finding]:
    """The mistakes and the kinks among the derivatives of this level."""
    here = numbers_of(tape.output).ravel()
    if np.isnan(here).any():
        raise ValueError("the function gives NaN at this point: see mg.detect_anomaly")
    refused: list[float] = []
    for variable, claims in zip(subject.variables, _claims(subject, tape, level)):
        for entry, x in enumerate(variable.numbers.ravel().tolist()):

            def line(number: float, variable: Variable = variable, entry: int = entry) -> Any:
                try:
                    moved = subject.tape(level, (variable, entry, number))
                except (ValueError, IndexError):  # it is out of range, as a label of 1.001 is
                    refused.append(number)
                    return np.full_like(here, math.nan)
                return numbers_of(moved.output).ravel()

            claimed = claims[:, entry]
            numeric, excess, kinked, slopes = judged(
                line, x, here, claimed, subject.epsilon, rtol, atol
            )
            if refused:  # the function's own range ends here, which is no kink to warn of
                kinked &= np.isfinite(slopes.central)
                refused.clear()
            for i in np.flatnonzero((excess > 1) | kinked).tolist():
                sides = (slopes.left[i], slopes.right[i]) if kinked[i] else None
                yield _Finding(excess[i], variable, entry, i, claimed[i], numeric[i], sides)


def _claims(subject: Subject, tape: Tape, level: int) -> list[np.ndarray]:
    """For each variable, its claimed Jacobian."""
    output = tape.output
    if subject.analytic and level == 1:
        if output.size != 1:
            raise ValueError(f"analytic= needs a scalar function, not one of shape {output.shape}")
        return [claim.reshape(1, -1) for claim in subject.by_hand]
    if output.size * sum(x.size for x in tape.inputs) > MOST_DERIVATIVES:
        raise ValueError(
            f"there are over {MOST_DERIVATIVES:,} derivatives to check: use smaller arguments"
        )
    matrices = [np.empty((output.size, x.size)) for x in tape.inputs]
    for row in range(output.size):
        used = np.eye(1, output.size, row, output.dtype).reshape(output.shape)
        for matrix, grad in zip(matrices, tape.pull(_SEED * used, False, used)):
            matrix[row] = numbers_of(grad).ravel() / _SEED
    return matrices


def _index(entry: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(entry, shape)))


def _entry_name(names: Sequence[str], shapes: Sequence[tuple[int, ...]], entry: int) -> str:
    """Name an entry, counted through several arrays."""
    for name, shape in zip(names, shapes):
        if entry < math.prod(shape):
            return f"{name} at {list(_index(entry, shape))}" if shape else name
        entry -= math.prod(shape)
    raise IndexError(entry)


def _derivative(subject: Subject, level: int, finding: _Finding) -> str:
    variable, shapes = finding.variable, subject.result_shapes
    by = _entry_name([variable.name], [variable.numbers.shape], finding.entry)
    if level > 1:
        names, shapes = zip(*((v.name, v.numbers.shape) for v in subject.variables))
        first = _entry_name(names, shapes, finding.result)
        return f"the derivative of order {level} by {first} and {by}"
    if sum(map(math.prod, shapes)) == 1:
        return f"the derivative by {by}"
    results = [f"result {i}" for i in range(len(shapes))] if len(shapes) > 1 else ["the result"]
    return f"the derivative of {_entry_name(results, shapes, finding.result)} by {by}"


def _source(subject: Subject, level: int) -> str:
    return "analytic" if subject.analytic and level == 1 else "autograd"


def _kink(subject: Subject, level: int, finding: _Finding) -> str:
    left, right = finding.sides or (math.nan, math.nan)
    return (
        f"{_derivative(subject, level, finding)} is at a kink: the slope is {left:.4g} to the "
        f"left and {right:.4g} to the right, and {_source(subject, level)} gives "
        f"{finding.claimed:.4g}"
    )


def _error(subject: Subject, level: int, wrong: list[_Finding], count: int) -> GradcheckError:
    worst = max(
        wrong, key=lambda f: (not f.sides, np.nan_to_num(abs(f.claimed - f.numeric), nan=np.inf))
    )
    if worst.sides:
        message = f"{_kink(subject, level, worst)}, which is not between them"
    else:
        message = (
            f"{_derivative(subject, level, worst)} is wrong: {_source(subject, level)} gives "
            f"{worst.claimed:.8g}, but finite differences give {worst.numeric:.8g}"
        )
    error = GradcheckError(f"{message} ({len(wrong)} of {count} wrong)")
    error.argument = worst.variable.name
    error.index = _index(worst.entry, worst.variable.numbers.shape)
    error.claimed, error.numeric = float(worst.claimed), float(worst.numeric)
    return error
