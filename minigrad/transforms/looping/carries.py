"""What a loop passes from step to step, which must keep its structure, shapes and dtypes."""

from typing import Any

import numpy as np

from ...core.arrays import as_array, copied, shape_of
from ...core.standin import Array
from ...core.trees import located, mapped, matched, rebuilt
from .staging import example

Form = tuple[tuple[int, ...], np.dtype | None] | None  # a Python number has no dtype yet


def is_python_number(x: Any) -> bool:
    return type(x) in (bool, int, float)


def form_of(x: Array) -> Form:
    if x is None:
        return None
    return shape_of(x), None if not shape_of(x) and is_python_number(example(x)) else x.dtype


def _as_carried(x: Any) -> Any:
    x = x if x is None or type(x) is np.float64 else as_array(x)
    return x[()] if isinstance(x, np.ndarray) and not x.ndim else x


def first_carry(init: Any) -> Any:
    """`init` as arrays of the loop's own, which its body may write into."""
    return mapped(lambda x: copied(_as_carried(x)), init)


class Carry:
    def __init__(self, tree: Any, loop: str) -> None:
        self.tree, self.loop = tree, loop
        self.forms = {name: form_of(x) for name, x in located(tree, "carry")}

    def update(self, tree: Any) -> Any:
        """Take the next step's carry, and give it back as arrays."""
        tree = mapped(_as_carried, tree)
        forms = {name: form_of(x) for name, x in located(tree, "carry")}
        if list(forms) != list(self.forms) and forms.keys() == self.forms.keys():
            tree = rebuilt(self.tree, matched(self.tree, tree, "the carry"))  # keys in a new order
        if forms != self.forms:
            self._check(forms)
        self.tree = tree
        return tree

    def _check(self, forms: dict[str, Form]) -> None:
        ours, theirs = (
            {name: form[0] for name, form in each.items() if form} for each in (self.forms, forms)
        )
        if ours.keys() != theirs.keys() or forms.keys() != self.forms.keys():
            raise TypeError(
                f"{self.loop}'s carry must keep its structure, but it comes in with the shapes "
                f"{ours} and goes out with {theirs}: return what `init` holds, nested alike"
            )
        for name, shape in ours.items():
            before, after = self.forms[name][1], forms[name][1]  # type: ignore[index]
            if theirs[name] != shape:
                raise ValueError(
                    f"{self.loop}'s {name} comes in with shape {shape} and goes out with shape "
                    f"{theirs[name]}: give `init` the shape that the body returns"
                )
            if before is None:
                self.forms[name] = forms[name]
            elif after is not None and after != before:
                raise TypeError(
                    f"{self.loop}'s {name} of shape {shape} comes in as {before} and goes out as "
                    f"{after}: make `init` {after}, or end the body with .astype(np.{before})"
                )
