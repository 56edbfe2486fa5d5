"""Training data: reading its columns, and cutting them into batches."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .. import random
from ..core.checks import whole
from ..core.reading import as_array, is_table, place_in

Columns = tuple[np.ndarray, ...]


def read_columns(data: Any, name: str = "data") -> Columns:
    """Arrays with equally many rows. A tuple, or a list of arrays, is several columns."""
    if isinstance(data, batches):
        raise TypeError(f"fit makes its own batches: pass the columns as {name}, and batch_size=")
    if isinstance(data, (Iterator, Mapping)):
        raise TypeError(
            f"{name} must be a tuple of columns, such as (x, y), not a {type(data).__name__}"
        )
    columns = []
    for position, column in enumerate(_items(data)):
        try:
            columns.append(np.asarray(as_array(column), order="C"))
        except (TypeError, ValueError) as error:
            where = name if _has_names(column) else f"column {position} of {name}"
            raise type(error)(f"{where}: {error}") from None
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
    _check_row_order(_items(data), name)
    return tuple(columns)


def _items(data: Any) -> list[Any]:
    is_several = isinstance(data, (tuple, list)) and not all(np.isscalar(item) for item in data)
    return list(data) if is_several else [data]


def _has_names(item: Any) -> bool:
    return is_table(item) and bool(hasattr(item, "columns") or item.name)


def _check_row_order(items: list[Any], name: str) -> None:
    """Rows are paired by position, which is wrong if pandas' labels say that they have moved."""
    indices = [item.index for item in items if hasattr(item, "iloc")]
    for one, other in itertools.combinations(indices, 2):
        if not one.equals(other) and one.isin(other).all() and other.isin(one).all():
            raise ValueError(
                f"the columns of {name} have the same row labels in different orders: pair them by "
                "label with y.loc[x.index], or by position with .to_numpy()"
            )


def check_same_columns(data: Any, validation: Any) -> None:
    """Refuse frames that hold the same columns in different orders, and a stray axis."""
    for position, pair in enumerate(zip(_items(data), _items(validation))):
        ours, theirs = (np.shape(item)[1:] for item in pair)
        if {ours, theirs} == {(), (1,)}:
            raise ValueError(
                f"a row of column {position} has shape {theirs} in the validation data, and {ours} "
                "in the training data: reshape one to match the other"
            )
        trained, held_out = (list(getattr(item, "columns", ())) for item in pair)
        if trained != held_out and set(trained) == set(held_out):
            raise ValueError(
                f"the validation columns {held_out} are in another order than the data's: "
                f"write validation[{trained}]"
            )


@contextlib.contextmanager
def explaining_columns(data: Any) -> Iterator[None]:
    """A block in which NumPy's error for a column that is picked by name gives way to ours."""
    try:
        yield
    except (IndexError, AttributeError) as error:
        frames = [list(item.columns) for item in _items(data) if hasattr(item, "columns")]
        if isinstance(error, IndexError):
            is_by_name = str(error).startswith("only integers, slices")
        else:
            is_by_name = isinstance(error.obj, np.ndarray)
            is_by_name &= any(error.name in (*names, "loc", "iloc", "columns") for names in frames)
        if not (frames and is_by_name):
            raise
        example = ", ".join(f"frame[{name!r}]" for name in frames[0][:2])
        raise TypeError(
            "fit gives the loss NumPy arrays, whose columns have no names: pass each column that "
            f"the loss needs, as in data=({example},), or pick it by position with x[:, 0]"
        ) from error


def first_non_finite(data: Any) -> str | None:
    """Where the data holds a NaN or an infinity, in words."""
    for position, (item, column) in enumerate(zip(_items(data), read_columns(data))):
        if len(found := np.argwhere(~np.isfinite(column))):
            index = tuple(found[0].tolist())
            what = "NaN" if np.isnan(column[index]) else "an infinity"
            if _has_names(item):
                return f"{what} in {place_in(item, index)}"
            within = f", at {list(index)}" if len(index) > 1 else ""
            return f"{what} in row {index[0]} of column {position}{within}"
    return None


class Batching:
    """How some data's rows are cut into batches. With no data, an epoch is one empty batch."""

    def __init__(self, data: Any, size: int | None, seed: int | None, drop_last: bool) -> None:
        self.data, self.columns = data, () if data is None else read_columns(data)
        self.rows = len(self.columns[0]) if self.columns else 1
        self.size = self.rows if size is None else min(whole("batch_size", size), self.rows)
        self.rows_used = self.rows - (self.rows % self.size if drop_last else 0)
        self.starts = range(0, self.rows_used, self.size)  # of each batch in an epoch's order
        self.is_shuffled, self.is_seeded = self.size < self.rows, seed is not None
        if self.is_shuffled:
            self.generator = np.random.default_rng(seed if self.is_seeded else 0)

    def next_order(self) -> np.ndarray:
        """A shuffle of the rows, from the seed or else from the library's random state."""
        if not self.is_seeded:
            random.restart(self.generator.bit_generator)
        return self.generator.permutation(self.rows)

    def take(self, rows: np.ndarray) -> Columns:
        return tuple(column[rows] for column in self.columns)


class batches:
    """The batches of some data, each a tuple of NumPy arrays. Each loop over it is one epoch.

    The rows are shuffled again for each epoch, and the short last batch is kept unless told.

    >>> loader = mg.batches(([1, 2, 3], [4, 5, 6]), 2, shuffle=False)
    >>> for x, y in loader:
    ...     print(x, y)
    [1 2] [4 5]
    [3] [6]
    >>> len(loader), len(list(loader))
    (2, 2)
    """

    def __init__(
        self,
        data: Any,
        batch_size: int = 32,
        *,
        shuffle: bool = True,
        seed: int | None = None,
        drop_last: bool = False,
    ) -> None:
        if data is None or batch_size is None:
            raise TypeError("batches needs data and a size, as in mg.batches((x, y), 32)")
        self._batching, self._shuffle = Batching(data, batch_size, seed, drop_last), shuffle
        self._begun: Iterator[Columns] | None = None

    def __len__(self) -> int:
        return len(self._batching.starts)

    def __iter__(self) -> Iterator[Columns]:
        cut = self._batching
        order = cut.next_order() if self._shuffle and cut.is_shuffled else np.arange(cut.rows)
        return (cut.take(order[start : start + cut.size]) for start in cut.starts)

    def __next__(self) -> Columns:
        """The next batch of one epoch, which is apart from those of any loop."""
        self._begun = self._begun or iter(self)
        return next(self._begun)
