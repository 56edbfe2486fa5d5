"""Training data: reading its columns, and cutting them into batches."""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .. import random
from ..arrays import as_array

Columns = tuple[np.ndarray, ...]


def read_columns(data: Any, name: str = "data") -> Columns:
    """Arrays with equally many rows. A tuple, or a list of arrays, is several columns."""
    if isinstance(data, (Iterator, Mapping)):
        raise TypeError(
            f"{name} must be a tuple of columns, such as (x, y), not a {type(data).__name__}"
        )
    is_several = isinstance(data, (tuple, list)) and not all(np.isscalar(item) for item in data)
    columns = []
    for position, column in enumerate(data if is_several else [data]):
        try:
            columns.append(np.asarray(as_array(column), order="C"))
        except (TypeError, ValueError) as error:
            raise type(error)(f"column {position} of {name}: {error}") from None
        if not columns[-1].ndim:
            raise ValueError(
                f"column {position} of {name} is one number: give it an entry for each row"
            )
    lengths = [len(column) for column in columns]
    if len(set(lengths)) > 1:
        raise ValueError(
            f"the columns of {name} have unequal lengths, {lengths}: each needs every row"
        )
    if not lengths[0]:
        raise ValueError(f"{name} is empty: it needs at least one row")
    return tuple(columns)


def first_non_finite(columns: Columns) -> str | None:
    """Where the data holds a NaN or an infinity, in words."""
    for position, column in enumerate(columns):
        if len(found := np.argwhere(~np.isfinite(column))):
            what = "NaN" if np.isnan(column[tuple(found[0])]) else "an infinity"
            return f"{what} in row {found[0][0]} of column {position}"
    return None


def check_count(least: int, **setting: Any) -> None:
    ((name, count),) = setting.items()
    if not isinstance(count, numbers.Integral) or count < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {count!r}")


class Shuffles:
    """An order of the rows for each epoch, from the seed or the library's random state."""

    def __init__(self, rows: int, seed: int | None) -> None:
        self.rows, self.is_seeded = rows, seed is not None
        self.generator = np.random.default_rng(0 if seed is None else seed)
        self.bits = self.generator.bit_generator

    def __next__(self) -> np.ndarray:
        if not self.is_seeded:
            random.restart(self.bits)
        return self.generator.permutation(self.rows)


def batches(
    data: Any, batch_size: int = 32, *, shuffle: bool = True, seed: int | None = None
) -> Iterator[Columns]:
    """One epoch's batches, each a tuple of NumPy arrays. The short last one is kept.

    >>> for x, y in mg.batches(([1, 2, 3], [4, 5, 6]), 2, shuffle=False):
    ...     print(x, y)
    [1 2] [4 5]
    [3] [6]
    """
    columns = read_columns(data)
    check_count(1, batch_size=batch_size)
    rows = len(columns[0])
    order = next(Shuffles(rows, seed)) if shuffle and batch_size < rows else np.arange(rows)
    chosen = (order[start : start + batch_size] for start in range(0, rows, batch_size))
    return (tuple(column[indices] for column in columns) for indices in chosen)
