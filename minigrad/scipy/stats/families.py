"""What all distributions share: given parameters, the support, and the four tail functions."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ... import ops
from ...core.presuming import presumed
from ...core.standin import Array
from ..special.densities import in_float64
from ..special.incomplete import BetaTail, GammaTail, betainc, betaincc, gammainc, gammaincc

_TINY = 1e-50  # the derivatives of a smaller chance's logarithm would soon leave the range


class Tails(NamedTuple):
    """The two tails at a point. Each function takes True for the upper, and False for the lower."""

    chance: Callable[[bool], Array]
    # Its logarithm, for where the chance is tiny. NaN declines, and leaves it to `np.log`.
    far: Callable[[bool], Array] | None = None

    def logarithm(self, upper: bool) -> Array:
        chance = self.chance(upper)
        is_most, is_none = chance > 0.5, chance == 0
        rest = ops.where(is_most, self.chance(not upper), 0)
        least = ops.where(is_none, -np.inf, np.log(ops.where(is_none, 1, chance)))
        usual = ops.where(is_most, np.log1p(-rest), least)
        if self.far is None or presumed(np.logical_not(chance < _TINY)):
            return usual
        far = self.far(upper)
        return ops.where((chance < _TINY) & (far == far), far, usual)

    def swapped(self) -> "Tails":
        """Those of the mirror image."""
        chance, far = self
        return Tails(lambda upper: chance(not upper), far and (lambda upper: far(not upper)))


def gamma_tails(z: Array, a: Array) -> Tails:
    """Those of the gamma distribution, for a `z` of 0 or more."""
    # Some versions of SciPy pass over one NaN.
    a, z = np.where(z == z, a, z), np.where(a == a, z, a)
    return Tails(
        lambda upper: (gammaincc if upper else gammainc)(a, z),
        lambda upper: GammaTail(a, z).logarithm(upper),
    )


def beta_tails(z: Array, a: Array, b: Array) -> Tails:
    """Those of the beta distribution, for a `z` from 0 to 1."""
    return Tails(
        lambda upper: (betaincc if upper else betainc)(a, b, z),
        lambda upper: BetaTail(a, b, z).logarithm(upper),
    )


_FROM_TAILS: dict[str, tuple[Callable[[Tails], Array], str]] = {
    "cdf": (lambda tails: tails.chance(False), "The chance of this or less."),
    "sf": (lambda tails: tails.chance(True), "The chance of more than this."),
    "logcdf": (lambda tails: tails.logarithm(False), "The logarithm of `cdf`, however small."),
    "logsf": (lambda tails: tails.logarithm(True), "The logarithm of `sf`, however small."),
}


def _tail_function(tails: Callable[..., Tails], name: str) -> Any:
    pick, about = _FROM_TAILS[name]
    function = functools.wraps(tails)(lambda *args, **named: pick(tails(*args, **named)))
    function.__name__, function.__doc__ = name, about
    function.__qualname__ = tails.__qualname__.replace("._tails", f".{name}")  # for `pickle`
    return staticmethod(in_float64(function))


class _Family(type):
    def __getattr__(cls, name: str) -> NoReturn:
        known = ", ".join(each for each in dir(cls) if not each.startswith("_"))
        raise AttributeError(
            f"minigrad's {cls.__name__} has no `{name}`, only {known}. Where no gradient is "
            "needed, call SciPy's on plain numbers"
        )


class Distribution(metaclass=_Family):
    """A subclass with `_tails` gets `cdf`, `sf`, `logcdf` and `logsf`, unless it has its own."""

    def __init_subclass__(cls) -> None:
        for name in _FROM_TAILS.keys() - vars(cls).keys() if "_tails" in vars(cls) else ():
            setattr(cls, name, _tail_function(cls._tails, name))

    def __init__(self, *parameters: Array, **named: Array) -> None:
        for name in dir(type(self)):
            if not name.startswith("_"):
                method = getattr(type(self), name)
                setattr(self, name, functools.partial(_at, method, parameters, named))

    def __getattr__(self, name: str) -> Any:
        return _Family.__getattr__(type(self), name)


def _at(method: Callable[..., Array], parameters: Any, named: Any, x: Array) -> Array:
    return method(x, *parameters, **named)


def positive(x: Array) -> Array:
    """`x`, or NaN where it is not positive."""
    return ops.where(x > 0, x, np.nan)


def unless(is_outside: Array, inside: Array, *parameters: Array, fill: float = -np.inf) -> Array:
    """`fill` outside the support. A NaN among the parameters stays NaN there too."""
    for parameter in parameters:
        is_outside = is_outside & (parameter == parameter)
    return ops.where(is_outside, fill, inside)
