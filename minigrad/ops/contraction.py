"""`einsum`, as diagonals, sums and a `matmul` for each pair of operands."""

import itertools
import math
import re
import string
from typing import Any

import numpy as np

from ..core.arrays import as_array, shape_of
from ..core.presuming import presumed
from ..core.standin import Array
from .matrices import diagonal
from .namesakes import as_in
from .products import matmul
from .reductions import sum
from .registry import composite
from .shapes import copy, reshape, transpose

__all__ = ["einsum"]

Term = tuple[Array, str]  # an operand, and a label for each of its axes
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_UNNAMED = "".join(map(chr, range(0x100, 0x140)))  # labels for the axes under "..."


@composite(np.einsum)
def einsum(*operands: Any, optimize: Any = None) -> Array:
    """Sum products over labelled axes. It always picks its own order, whatever `optimize` says.

    >>> mg.einsum("ij,j->i", Value([[1.0, 2.0], [3.0, 4.0]]), [1.0, 1.0]).data
    array([3., 7.])
    """
    terms, result = _parsed(*operands)
    lengths, (arrays, groups) = _lengths(terms), zip(*terms)
    terms = [_simplified(term, lengths) for term in terms]
    # Adding up before multiplying is the same only for finite numbers.
    adds_first = len(terms) > 2 or (set(terms[0][1]) ^ set(terms[-1][1])) - set(result)

    def needed_without(*pair: int) -> set[str]:
        return set(result).union(*(term[1] for i, term in enumerate(terms) if i not in pair))

    def size_of_product(pair: tuple[int, int]) -> int:
        labels = needed_without(*pair).intersection(terms[pair[0]][1] + terms[pair[1]][1])
        return math.prod(lengths[label] for label in labels)

    if len(terms) == 1 and set(result) == set(terms[0][1]):  # NumPy gives a view
        return _arranged(terms[0], list(result), lengths)
    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=size_of_product)
        terms[i] = _product(terms[i], terms[j], needed_without(i, j), lengths)
        del terms[j]
    total = copy(_arranged(terms[0], list(result), lengths))
    if adds_first and not presumed(np.isfinite(total)):
        return as_in(_by_numpy, total, *arrays, groups=(*groups, result))
    return total


def _by_numpy(*arrays: Array, groups: tuple[str, ...]) -> Array:
    letters = dict(zip(sorted(set("".join(groups))), _LETTERS))
    *given, result = ("".join(letters[label] for label in group) for group in groups)
    return np.einsum(f"{','.join(given)}->{result}", *arrays)


def _parsed(*operands: Any) -> tuple[list[Term], str]:
    """The terms and the labels of the result, from either of NumPy's two spellings."""
    if isinstance(operands[0], str):
        text, arrays = operands[0].replace(" ", ""), operands[1:]
    else:
        arrays = operands[:-1:2]
        text = ",".join(map(_spelled, operands[1::2]))
        text += "->" + _spelled(operands[-1]) if len(operands) % 2 else ""
    given, arrow, result = text.replace("...", "*").partition("->")
    groups = given.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\*[a-zA-Z]*)?", group) for group in (*groups, result)):
        raise ValueError(f"einsum cannot read {text!r}: write letters, commas, '...' and '->'")
    if len(groups) != len(arrays):
        raise ValueError(f"{text!r} is for {len(groups)} operands, but {len(arrays)} were given")

    terms, unnamed = [], ""
    for array, group in zip(map(as_array, arrays), groups):
        rank = len(shape_of(array))
        dots = _UNNAMED[: max(rank - len(group) + 1, 0)][::-1] if "*" in group else ""
        terms.append((array, group.replace("*", dots)))
        unnamed = max(unnamed, dots, key=len)
        if len(terms[-1][1]) != rank:
            raise ValueError(f"an operand of shape {shape_of(array)} does not fit {text!r}")
    if not arrow:
        result = "*" + "".join(label for label in _LETTERS if given.count(label) == 1)
    if len(set(result)) < len(result) or set(result) - set(given + "*"):
        raise ValueError(f"each label after '->' in {text!r} must be used once, and be on the left")
    if unnamed and "*" not in result:
        raise ValueError(f"{text!r} needs '...' after '->' too")
    return terms, result.replace("*", unnamed)


def _spelled(labels: Any) -> str:
    return "".join("..." if label is ... else _LETTERS[label] for label in labels)


def _lengths(terms: list[Term]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for array, labels in terms:
        own: dict[str, int] = {}
        for label, length in zip(labels, shape_of(array)):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            if length not in (1, lengths[label]) or length != own.setdefault(label, length):
                shapes = [shape_of(array) for array, _ in terms]
                raise ValueError(f"einsum's shapes {shapes} differ on axes that share a label")
    return lengths


def _simplified(term: Term, lengths: dict[str, int]) -> Term:
    """The same term with no label twice, and without the axes that only broadcast."""
    array, labels = term
    for label in term[1]:
        while labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            array = diagonal(array, 0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    kept = "".join(label for label, n in zip(labels, shape_of(array)) if n == lengths[label])
    return (array if kept == labels else reshape(array, [lengths[label] for label in kept])), kept


def _arranged(term: Term, groups: list[str], lengths: dict[str, int]) -> Array:
    """The operand with one axis for each group of labels, summed over the labels in none."""
    array, labels = term
    wanted = "".join(groups)
    if unwanted := tuple(axis for axis, label in enumerate(labels) if label not in wanted):
        array = sum(array, axis=unwanted)
    remaining = [label for label in labels if label in wanted]
    array = transpose(array, [remaining.index(label) for label in wanted])
    return reshape(array, [math.prod(lengths[label] for label in group) for group in groups])


def _product(left: Term, right: Term, needed: set[str], lengths: dict[str, int]) -> Term:
    shared = [label for label in left[1] if label in right[1]]
    batch = "".join(label for label in shared if label in needed)
    summed = "".join(label for label in shared if label not in needed)
    rows, columns = (
        "".join(label for label in term[1] if label in needed and label not in shared)
        for term in (left, right)
    )
    x = _arranged(left, [*batch, rows, summed], lengths)
    y = _arranged(right, [*batch, summed, columns], lengths)
    labels = batch + rows + columns
    return reshape(matmul(x, y) if summed else x * y, [lengths[label] for label in labels]), labels
