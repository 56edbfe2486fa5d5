"""`//` and `%` as NumPy has them: the quotient is rounded down, and dividing by 0 never traps."""

from .functions import from_c
from .registers import Val


def of_integers(x: Val, y: Val) -> tuple[Val, Val]:
    """The quotient and the remainder, which are both 0 for a divisor of 0."""
    if x.dtype.kind == "u":
        divisor = (y == 0).choose(1, y)
        return (y == 0).choose(0, x / divisor), x % divisor
    divisor = ((y == 0) | (y == -1)).choose(1, y)  # the least integer over -1 would trap too
    quotient, rest = x.op("sdiv", divisor), x.op("srem", divisor)
    is_over = (rest != 0) & ((rest ^ y) < 0)
    quotient = (y == 0).choose(0, (y == -1).choose(-x, is_over.choose(quotient - 1, quotient)))
    return quotient, is_over.choose(rest + y, rest)


def of_floats(x: Val, y: Val) -> tuple[Val, Val]:
    rest, zero = from_c("fmod", x, y), x.like(0)
    is_over = (rest != 0) & ((y < 0) ^ (rest < 0))
    near = (x - rest) / y
    near = is_over.choose(near - 1, near)  # a whole number, but for rounding
    below = near.intrinsic("floor")
    quotient = (near - below > 0.5).choose(below + 1, below)
    quotient = (near == 0).choose(zero.intrinsic("copysign", x / y), quotient)
    rest = (rest == 0).choose(zero.intrinsic("copysign", y), is_over.choose(rest + y, rest))
    return (y == 0).choose(x / y, quotient), rest
