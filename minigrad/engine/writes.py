"""One rule for writes, shared by Values, batches and the arrays in a loop's body.

A write gives NumPy's result, or an error. No numbers are overwritten for it: `x[i] = w` and
`x += w` compute a new array, which the object `x` stands for from then on. A view knows its source.
A write to the view is passed on to the source, and a write to the source makes the view outdated,
so that it is taken again when it is next used.

Whether a reshape that merges axes is a view depends on how the plain array lies in memory, which a
stand-in cannot know. So a write to one side of it makes the other *stale*, and using that raises.
"""

import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core import arrays, overridables
from ..core.arrays import dtype_of, is_basic, shape_of
from ..core.modes import recording, switched
from ..core.op import Op, Settings, bind_with
from ..core.operators import BINARY, Operator, define_operators
from ..core.signatures import by_keyword, by_position
from ..core.standin import CannotHold, StandIn
from ..core.trees import leaves
from ..ops.dispatch import OpTaker
from ..ops.indexing import GETITEM, private_index
from ..ops.registry import OPS

_RESHAPE, _TRANSPOSE = OPS["reshape"], OPS["transpose"]
_set_class = vars(object)["__class__"].__set__  # even where a class has its own `__class__`
_SIMPLE = {int, slice, type(...), type(None)}
_SOURCE = object()  # marks the place of a view's source among a call's arguments

# NumPy's functions that give their argument or a view of it, and whose composites do just the same.
GIVE_VIEWS = {
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to, overridables.gather),
    *(np.transpose, np.swapaxes, np.moveaxis, np.flip, np.flipud, np.fliplr),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, np.unstack),
    *(np.atleast_1d, np.atleast_2d, np.atleast_3d, np.diff, np.linalg.matrix_power, np.meshgrid),
    np.broadcast_arrays,
}
_GIVE_ARRAYS = {np.where, np.copy, np.zeros_like, np.ones_like, np.full_like, np.empty_like}
_GIVE_ARRAYS |= {np.tensordot, np.cov}  # and never a scalar
# The others here share memory for some arguments only.
_MAY_SHARE = {*GIVE_VIEWS, np.astype, np.diagonal, np.diag, np.einsum, np.real}


class _Watch(weakref.ref):
    """Lets a source find a view. Python lists the weak references to an object while they live."""

    __slots__ = ("view",)
    view: Callable[[], Any]


class View:
    """How an array follows from another: it is `make(source, **settings)`."""

    __slots__ = ("is_recorded", "make", "settings", "source", "watch")

    def __init__(self, source: Any, make: Any, settings: Settings) -> None:
        self.source, self.make, self.settings = source, make, settings
        self.is_recorded = recording.get()
        self.watch: _Watch | None = None  # None unless the source's next write would matter

    def follow(self, view: "Writable") -> None:
        """Have the source's next write make `view` outdated."""
        view.view_of = self
        self.watch = watch = _Watch(self.source)
        watch.view = weakref.ref(view)

    def of(self, source: Any) -> "View":
        """The same view of another source."""
        link = View(source, self.make, self.settings)
        link.is_recorded = self.is_recorded
        return link

    def is_fixed(self) -> bool:
        """Whether it is taken by plain integers, and so alike of any source."""
        parts = [
            (x.start, x.stop, x.step) if type(x) is slice else x for x in leaves(self.settings)
        ]
        return type(self.make) is Op and _SIMPLE.issuperset(map(type, leaves(parts)))

    def taken_again(self) -> Any:
        with switched(recording, self.is_recorded):
            if self.make is GETITEM:
                return self.source[self.settings["index"]]
            return self.make(self.source, **self.settings)

    def is_certain(self, shape: tuple[int, ...]) -> bool:
        """Whether NumPy gives a view however the source lies, as it does if no axes are merged."""
        if self.make is not _RESHAPE:
            return True
        old, new = ({1, *np.cumprod(x).tolist()} for x in (self.source.shape, shape))
        return old <= new and not np.array_equal(self.settings["shape"], -1)  # `ravel` may copy

    def holders(self) -> int:
        return sys.getrefcount(self.source)


_HELD_ONCE = View(object(), None, {}).holders()


class Writable(OpTaker):
    """A stand-in that can be written to. A subclass gives it `twin` and `become`.

    Its `process` must call `note_view` on the result of each op that is declared to give a view.
    """

    __slots__ = ("is_an_array", "view_of")

    view_of: View | None  # a subclass sets it to None at first
    # Set only where NumPy would give an array with no axes, and not a scalar. That can be written
    # to, and as an index it picks a copy.
    is_an_array: bool
    is_outdated = False

    def become(self, other: Any) -> None:
        """Stand for what `other` does, which has the same level, shape and dtype."""
        raise NotImplementedError

    def check_writable(self, how: str, is_certain: bool = True) -> None:
        """Raise if these numbers must not be written to, or unless certain, be made stale."""

    def put_entries(self, index: Any, entries: Any) -> None:
        """`self[index] = entries`, with no thought for views."""
        self.become(self.held(overridables.put(self, index, entries)))

    def held(self, result: Any) -> Any:
        """`result`, if this array can stand for it."""
        if result.level >= self.level + 1:
            raise CannotHold(
                "this array is from outside the vmap, grad or loop, and cannot hold numbers from "
                "inside: write `a = a + x` for `a += x`, or start from np.zeros_like(x)",
                result,
            )
        return result

    def note_view(self, source: Any, make: Any, settings: Settings) -> None:
        """Note that this is `make(source, **settings)`, for which NumPy would give a view."""
        index = settings.get("index", ...)
        if not (isinstance(source, Writable) and (source.shape or source.is_0d_array())):
            return
        if type(index) not in _SIMPLE and not _picks_a_view(index):
            return
        if self.shape or _has_ellipsis(index):
            View(source, make, settings).follow(self)
        else:  # one entry, which keeps the number that it had
            self.view_of = View(source, make, settings)

    def is_0d_array(self) -> bool:
        """For one with no axes: whether NumPy would give an array here, and not a scalar."""
        return hasattr(self, "is_an_array") or bool(self.view_of and self.view_of.watch)

    def is_view(self) -> bool:
        """Whether this is a view of an array that something else can still reach."""
        view = self.view_of
        while view is not None and view.holders() <= _HELD_ONCE:
            view = _link_of(view.source)
        return view is not None

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = OpTaker.__array_function__(self, function, types, args, kwargs)
        if function is np.nan_to_num and not by_keyword(function, args, kwargs)[1].get("copy", 1):
            return self if self.shape else result  # it has written to it, unless it is a scalar
        if function in _GIVE_ARRAYS and isinstance(result, Writable) and not result.shape:
            if function is not np.copy or self.is_0d_array():  # or `.copy()` of a scalar
                result = _own(result, args)
                result.is_an_array = True
        if function not in _MAY_SHARE:
            if type(result) is tuple or type(result) is list:
                return type(result)([_own(x, args) for x in result])
            return _own(result, args)
        if function is np.astype:
            return result if kwargs.get("copy", True) or result.dtype != self.dtype else self
        if function in GIVE_VIEWS:
            return _own(result, args) if kwargs.get("copy") else result
        args, kwargs = by_position(function, args, kwargs)
        if _gives_a_view(self, function, args, kwargs):
            return seen_through(self, result, function, args, kwargs)
        return _own(result, args)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self.twin()

    __copy__ = __deepcopy__

    def __getitem__(self, index: Any) -> Any:
        index = private_index(index)
        return bind_with(index, GETITEM, (self,), {"index": index})

    def __setitem__(self, index: Any, entries: Any) -> None:
        if getattr(type(entries), "is_outdated", False) and _is_already_there(entries, self, index):
            return
        if self.view_of is not None:
            _renew(self)
        if isinstance(index, StandIn) and _is_mask_of(index, self) and not np.ndim(entries):
            # Such a mask picks another number of entries from each row, at each step or call.
            mask = index.reshape(index.shape + (1,) * (self.ndim - index.ndim))
            self.replace(self.held(np.where(mask, entries, self).astype(self.dtype)), "[index] =")
        elif self.view_of is None or not self._stays_a_view():
            self.check_writable("[index] =")
            self.put_entries(index, entries)
            outdate_views(self)
        else:
            self._pass_on(self.held(overridables.put(self, index, entries)), "[index] =")

    def update(self, result: Any, other: Any, symbol: str) -> Any:
        """What `self += other` and the like give, where `result` is `self + other`."""
        if not (self.shape or self.is_0d_array()):
            return result  # a scalar never changes
        if result.shape != self.shape:
            raise ValueError(
                f"`a {symbol}= b` cannot give an array of shape {self.shape} the shape "
                f"{result.shape}: write `a = a {symbol} b`"
            )
        if result.dtype != self.dtype:
            if not np.can_cast(result.dtype, self.dtype, "same_kind"):
                raise TypeError(
                    f"`a {symbol}= b` cannot put {result.dtype} into an array of {self.dtype}: "
                    f"write `a = a {symbol} b`"
                )
            result = result.astype(self.dtype)
        self.replace(self.held(result), f" {symbol}=")
        return result if result.has_labels else self  # as `array += column` gives a column

    def replace(self, contents: Any, how: str) -> None:
        """Write all the entries at once."""
        if self.view_of is None or not self._stays_a_view():
            self.check_writable(how)
            self.become(contents)
            outdate_views(self)
        else:
            self._pass_on(contents, how)

    def _stays_a_view(self) -> bool:
        """Let go of a source that nothing else can reach, since no write need go there."""
        if not self.is_view():
            self.view_of = None
        return self.view_of is not None

    def _pass_on(self, contents: Any, how: str) -> None:
        """Write this view's new contents into its source."""
        view: Any = self.view_of
        source, make = view.source, view.make
        if view.watch is None or make not in (GETITEM, _RESHAPE, _TRANSPOSE):
            raise ValueError(
                "this is a read-only view of another array, as a broadcast or a diagonal is: "
                "write to that array by index, or to a .copy()"
            )
        if recording.get() and not view.is_recorded:
            raise ValueError(
                "this view was taken under no_grad: write to it there, or to a .copy()"
            )
        if not view.is_certain(self.shape):
            *_, owner = _sources(self)
            owner.check_writable(how, is_certain=False)
            self.view_of = view.watch = None
            self.replace(contents, how)
            outdate_views(owner)
            _outdate(owner)
        elif make is GETITEM:
            source[view.settings["index"]] = contents
        else:  # the rule of an op that only moves entries moves them back
            source.replace(make.rules[0](contents, self, source, **view.settings), how)


def _augmented(target: Writable, operator: Operator, other: Any) -> Any:
    """`target += other` and the like."""
    if target.view_of is not None:
        _renew(target)
    return target.update(operator.function(target, other), other, operator.symbol)


define_operators(Writable, BINARY, None, in_place=_augmented)


def _picks_a_view(index: Any) -> bool:
    """Whether an index holds no array, list or boolean, for which NumPy would copy."""
    for item in index if type(index) is tuple else (index,):
        if type(item) not in _SIMPLE:  # it may yet be an integer that is traced, or in a batch
            is_writable = isinstance(item, Writable)
            is_an_array = item.is_0d_array() if is_writable else isinstance(item, np.ndarray)
            if is_an_array or shape_of(item) or dtype_of(item).kind not in "iu":
                return False
    return True


def _is_mask_of(index: StandIn, x: Writable) -> bool:
    return index.dtype == bool and not index.has_labels and index.shape == x.shape[: index.ndim]


def _has_ellipsis(index: Any) -> bool:
    """With `...` in an index, NumPy gives a view even of one entry."""
    return index is ... or (type(index) is tuple and type(...) in map(type, index))


def _is_already_there(entries: Any, target: Writable, index: Any) -> bool:
    """Whether this is the last step of `x[i] += w`, which puts back the view that it wrote to."""
    view = _link_of(entries)
    if not view or view.source is not target or view.make is not GETITEM or not view.is_recorded:
        return False
    taken, index = view.settings["index"], private_index(index)
    return is_basic(taken) and is_basic(index) and taken == index


def _link_of(x: Writable) -> View | None:
    """`x.view_of`, read without making `x` catch up."""
    return object.__getattribute__(x, "view_of")


def _own(result: Any, args: Any) -> Any:
    """A result that shares nothing, though its composite may end on a view or an argument."""
    if isinstance(result, Writable):
        if result.view_of is not None and type(result.view_of.make) is Op:
            return result.twin()
        for x in args:
            if result is x:
                return result.twin()
    return result


def _gives_a_view(x: Writable, function: Any, args: Any, kwargs: Any) -> bool:
    """Ask NumPy, with an array of one entry in place of `x`."""
    if sum(bool(shape_of(arg)) for arg in args) > 1 or not x.shape:
        return False
    probe = np.ones((1,) * x.ndim)
    if any([isinstance(arg, StandIn) and arg is not x for arg in (*args, *kwargs.values())]):
        return False
    answer = function(*[probe if arg is x else arg for arg in args], **kwargs)
    return answer is probe or answer.base is probe


def seen_through(source: Writable, result: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """A call's result, as a view that follows one of its arguments and takes no writes."""
    others = [_SOURCE if x is source else arrays.copied(x) for x in args]

    def again(changed: Any) -> Any:
        return function(*[changed if x is _SOURCE else x for x in others], **kwargs)

    view = result.twin()
    View(source, again, {}).follow(view)
    return view


def _sources(x: Writable) -> Iterator[Writable]:
    while x.view_of is not None:
        x = x.view_of.source
        yield x


def _renew(view: Writable) -> None:
    """Before a write, take a view of a user's Value again, whose `.data` may have changed."""
    *views, owner = view, *_sources(view)
    links: list[Any] = [x.view_of for x in views]
    if hasattr(owner, "declared"):
        if all(link.watch and link.is_certain(x.shape) for x, link in zip(views, links)):
            for x, link in zip(views, links):
                link.watch = None
                _outdate(x)


def as_a_view(view: Writable, source: Writable, links: list[View]) -> None:
    """Let writes pass between two arrays, of which one is what these views give of the other."""
    for link in links[:-1]:
        source = link.of(source).taken_again()
    links[-1].of(source).follow(view)


def outdate_views(source: Writable) -> None:
    """Make every view of an array catch up before its next use."""
    watches = weakref.getweakrefs(source)
    for watch in watches:  # it grows as we go
        if type(watch) is _Watch and (view := watch.view()) is not None:
            view.view_of.watch = None
            _outdate(view)
            watches += weakref.getweakrefs(view)


def _outdate(x: Writable) -> None:
    """Give `x` a class that notices its next use. No other array then pays for a check."""
    _set_class(x, _outdated_class(type(x)))


@functools.cache
def _outdated_class(kind: type) -> type:
    def catch_up(self: Writable, name: str) -> Any:
        if name == "__class__":  # which `isinstance` reads, and a stand-in may answer for itself
            found = object.__getattribute__(self, name)
            return kind if found is type(self) else found
        _set_class(self, kind)
        try:
            _take_again(self)
        except BaseException:
            _outdate(self)
            raise
        return getattr(self, name)

    members = {"__slots__": (), "__getattribute__": catch_up, "is_outdated": True}
    return type(kind.__name__, (kind,), members)


def _take_again(x: Writable) -> None:
    view = x.view_of
    if view is None or not view.is_certain(x.shape):
        raise ValueError(
            "this array is stale: it may or may not share its numbers, through a reshape or a "
            "ravel, with one that has since been written to. Reshape again after the write, or "
            "write to a .copy()"
        )
    with switched(recording, True):
        x.become(view.taken_again())
    view.follow(x)
