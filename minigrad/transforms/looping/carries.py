"""What a loop passes from step to step, which must keep its structure, shapes and dtypes."""

import operator
from typing import Any, NoReturn

import numpy as np

from ...core.arrays import as_array, copied, shape_of
from ...core.trees import leaves, located, mapped, matched, rebuilt
from .staging import converted, example


def is_python_number(x: Any) -> bool:
    return type(x) in (bool, int, float)


def first_carry(init: Any) -> Any:
    """`init` as arrays of the loop's own, which its body may write into."""
    return mapped(lambda x: copied(_as_carried(x)), init)


def _as_carried(x: Any) -> Any:
    x = x if x is None or type(x) is np.float64 else as_array(x)
    return x[()] if isinstance(x, np.ndarray) and not x.ndim else x


def _outline(x: Any) -> tuple[Any, ...]:
    return type(x), getattr(x, "shape", None), getattr(x, "dtype", None)


def _dtypes(tree: Any) -> dict[str, Any]:
    """A Python number has none yet: it takes the first that it meets."""
    found = ((name, x) for name, x in located(tree, "carry") if x is not None)
    return {name: x.dtype for name, x in found if shape_of(x) or not is_python_number(example(x))}


def _shapes(tree: Any) -> dict[str, Any]:
    return {name: x if x is None else shape_of(x) for name, x in located(tree, "carry")}


class Carry:
    def __init__(self, tree: Any, loop: str) -> None:
        self.tree, self.loop = tree, loop
        self.shapes, self.dtypes = _shapes(tree), _dtypes(tree)
        self.approved: Any = object()  # the outline of a carry that was right as it came

    def update(self, tree: Any) -> Any:
        """Take the next step's carry, and give it back as arrays, in the order of the first."""
        outline = mapped(_outline, tree)
        if outline != self.approved:
            given, tree = leaves(tree), mapped(_as_carried, tree)
            self._check(tree)
            tree = rebuilt(tree, (self._typed(*pair) for pair in located(tree, "carry")))
            if list(_shapes(tree)) != list(self.shapes):
                tree = rebuilt(self.tree, matched(self.tree, tree, "the carry"))
            elif all(map(operator.is_, given, leaves(tree))):
                self.approved = outline
        self.tree = tree
        return tree

    def _typed(self, name: str, x: Any) -> Any:
        """A Python number takes its place's dtype, if it fits."""
        dtype = self.dtypes.get(name)
        if dtype is None or shape_of(x) or not is_python_number(example(x)):
            return x
        if (wider := np.result_type(example(x), dtype)) != dtype:
            self._refuse_dtype(name, wider)
        return converted(x, dtype)

    def _check(self, tree: Any) -> None:
        shapes = _shapes(tree)
        if shapes.keys() != self.shapes.keys():
            raise TypeError(
                f"{self.loop}'s carry must keep its structure, but it comes in as {self.shapes} "
                f"and goes out as {shapes}: return what `init` holds, nested alike"
            )
        for name, shape in shapes.items():
            if shape != self.shapes[name]:
                raise ValueError(
                    f"{self.loop}'s {name} comes in with shape {self.shapes[name]} and goes out "
                    f"with shape {shape}: give `init` the shape that the body returns"
                )
        for name, dtype in _dtypes(tree).items():
            if self.dtypes.setdefault(name, dtype) != dtype:
                self._refuse_dtype(name, dtype)

    def _refuse_dtype(self, name: str, dtype: np.dtype) -> NoReturn:
        before = self.dtypes[name]
        raise TypeError(
            f"{self.loop}'s {name} of shape {self.shapes[name]} comes in as {before} and goes "
            f"out as {dtype}: make `init` {dtype}, or return it .astype(np.{before})"
        )
