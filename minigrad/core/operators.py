"""Python's operators, for a class that answers them all in one way."""

import operator as python
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

Answer = Callable[..., Any]


class Operator:
    """One operator: Python's name for it, its symbol, and the ufunc that it is for arrays."""

    def __init__(self, name: str, symbol: str, ufunc: Any) -> None:
        self.name, self.symbol, self.ufunc = name, symbol, ufunc
        self.function = getattr(python, f"__{name}__")  # `a + b`
        self.in_place: Any = getattr(python, f"__i{name}__", None)  # `a += b`, if there is one


ARITHMETIC = [
    Operator("add", "+", np.add),
    Operator("sub", "-", np.subtract),
    Operator("mul", "*", np.multiply),
    Operator("truediv", "/", np.divide),
    Operator("pow", "**", np.power),
    Operator("matmul", "@", np.matmul),
]
BINARY = [
    *ARITHMETIC,
    Operator("floordiv", "//", np.floor_divide),
    Operator("mod", "%", np.remainder),
    Operator("and", "&", np.bitwise_and),
    Operator("or", "|", np.bitwise_or),
    Operator("xor", "^", np.bitwise_xor),
    Operator("lshift", "<<", np.left_shift),
    Operator("rshift", ">>", np.right_shift),
]
OPERATORS = [
    *BINARY,
    Operator("lt", "<", np.less),
    Operator("le", "<=", np.less_equal),
    Operator("gt", ">", np.greater),
    Operator("ge", ">=", np.greater_equal),
    Operator("eq", "==", np.equal),
    Operator("ne", "!=", np.not_equal),
    Operator("neg", "-", np.negative),
    Operator("pos", "+", np.positive),
    Operator("abs", "abs", np.absolute),
    Operator("invert", "~", np.invert),
]


def define_operators(
    kind: type, operators: Iterable[Operator], answer: Answer | None, in_place: Answer | None = None
) -> None:
    """Give a class methods for these operators, in the module that defines the class.

    `a + b` becomes `answer(self, operator, a, b)`, where `self` is whichever of the two Python
    asked, and `a += b` becomes `in_place(a, operator, b)`. None leaves those methods as they are.
    """

    def define(operator: Operator) -> None:
        name = operator.name
        if answer:
            setattr(kind, f"__{name}__", lambda self, *x: answer(self, operator, self, *x))
        if answer and operator.in_place:
            setattr(kind, f"__r{name}__", lambda self, x: answer(self, operator, x, self))
        if in_place and operator.in_place:
            setattr(kind, f"__i{name}__", lambda self, x: in_place(self, operator, x))

    for operator in operators:
        define(operator)


def define_builtins(kind: type, functions: Iterable[Callable[..., Any]], answer: Answer) -> None:
    """The same for built-ins such as `round`: `round(a, 2)` becomes `answer(a, round, 2)`."""

    def define(function: Callable[..., Any]) -> None:
        setattr(kind, f"__{function.__name__}__", lambda self, *x: answer(self, function, *x))

    for function in functions:
        define(function)
