"""A sandbox: a private copy of the program's state, made piece by piece as a call reads it.

The call runs on the copy alone. So all that it reads has been guarded on the way in, all that it
changes can be seen afterwards, and no other thread or failed call ever meets a tracer.
"""

import dataclasses
import dis
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, NoReturn

from numpy import ndarray

from ..compiler.ir import Expr
from ..compiler.tracing.errors import TraceError
from ..compiler.tracing.trace import Trace
from ..compiler.tracing.tracer import Tracer
from ..core.arrays import copied, read_only
from ..core.frames import quoted
from ..core.loops import Room
from ..engine.value import Value
from .call import Call
from .guards import Guards, Place, Site
from .trust import NUMBERS, is_array

MAX_GUARDS = 200_000
_BARE_EXCEPT = bytes([dis.opmap["PUSH_EXC_INFO"], 0, dis.opmap["POP_TOP"]])
HUGE_ARRAY = 2**20  # entries; one is not copied until a call has tried to write to it
CHANGED_INSIDE = (
    "is changed inside the function, and compiled code would not change it again. Change it "
    "outside, or keep it as a number, an array or a Value in a variable or an attribute."
)


def written(place: Place) -> str:
    """The mark, among the places that vary, of an array that the function writes into."""
    return f"{place.source}[...]"


class Slot(NamedTuple):
    """A place that the call may assign to."""

    place: Place
    target: str  # the source that assigns to the real place, if any does
    real: Any  # what the real place held,
    given: Any  # what the call found in the copy,
    now: Callable[[], Any]  # and what it has left there
    owner: Any = None  # the Value, optimizer or stream, if this is the library's own state
    start: Any = None  # the numbers that it began with, if this is an array that may be written to


class Feed(NamedTuple):
    """Numbers that compiled code is given at each call."""

    place: Place
    real: Any
    tracer: Tracer
    node: Expr  # as it arrives


class Growing(NamedTuple):
    """A dict that may gain keys."""

    place: Place
    real: Any
    copy: Any
    keys: list[Any]  # those that the copy began with

    def has_grown(self) -> bool:
        return list(self.copy) != self.keys


class Copy(NamedTuple):
    real: Any
    copy: Any
    source: str  # gives the real one


@dataclasses.dataclass
class Attempt:
    """How to trace a call. What one trace finds out changes this for the next."""

    root: Place
    call: Call
    varying: set[str]  # places that changed under earlier traces, which become inputs
    numbers_vary: bool = True  # or else each is a constant, where a tracer will not do
    masks_loops: bool = False  # see `Trace`
    room: Room = dataclasses.field(default_factory=Room)
    unrolls: str = ""  # why `scan` must be traced as the Python loop that it stands for


class Sandbox:
    """In it, arrays and changing numbers are tracers. `take` is the only way in.

    A tracer is of data, whose numbers Python may not read, or of a *setting*, such as a rate. If
    Python reads a setting, that is *pinned*: the trace then holds only for the same numbers.
    """

    def __init__(self, take: Callable[..., Any], attempt: Attempt, trace: Trace) -> None:
        self._take, self.attempt, self.trace = take, attempt, trace
        self.guards = Guards()
        self.error: TraceError | None = None
        self.copies: dict[int, Copy] = {}  # by the id of the real object,
        self.originals: dict[int, Copy] = {}  # and by the id of the copy
        self.inputs: dict[int, Feed] = {}  # by the id of the tracer
        self.slots: list[Slot] = []
        self.arrays: list[Slot] = []  # the user's own, which are arguments if they have no target
        self.values: dict[Value, Place] = {}
        self.unwritten: list[str] = []  # the marks of records and lists, taken as never changing
        self.lazy: dict[int, Any] = {}  # by the id of a copy, what fetches its attributes
        self.states: dict[int, Any] = {}  # by the id of a real dict, its optimizer or schedule
        self.groups: dict[int, Any] = {}  # the same, for a dict of options
        self.growing: list[Growing] = []
        self.unchanged: list[tuple[Place, Callable[[], bool]]] = []  # what must hold at the end
        self.at_end: list[Callable[[], None]] = []  # run before the changes are listed
        self.at_close: list[Callable[[], None]] = []  # run when the copies are let go
        self.codes: dict[CodeType, None] = {}  # the code that is followed,
        self.names: set[str] = set()  # and the names in it
        self._waiting: list[tuple[set[str], Callable[[], None]]] = []
        self.leaves_copied = 0  # of the graph
        self.reads_ahead = False  # an input is worked out, before the native call, from the state
        self.calls_back = False  # NumPy is given a function of the user's
        self.has_varying_numbers = False  # a number that is no argument has become a tracer
        self.primitive_site: Site | None = None  # while a primitive from outside is being called
        self.is_copying_a_class = False
        self.scopes: dict[int, Any] = {}  # by the id of a module's real globals
        self.guarded_classes: set[type] = set()  # of the library's

    def take(self, thing: Any, place: Place) -> Any:
        """Guard what a place holds, and give what the call is to see there."""
        if len(self.guards.all) > MAX_GUARDS:
            self.refuse(place, f"leads to over {MAX_GUARDS:,} objects. Keep data in arrays.")
        try:
            return self._take(self, thing, place)
        except RecursionError:
            short = place._replace(name=place.key or place.name[:40])
            self.refuse(short, "is nested too deeply. Keep data in arrays or lists.")
        except TraceError:
            raise
        except Exception as error:  # which the function must not take for one of its own
            self.refuse(place, f"cannot be followed ({error!r}). Use it outside the function.")

    def hold(self, thing: Any, place: Place, now: Callable[[], Any], target: str) -> Any:
        """`take`, for a place that can be assigned to."""
        given = self.take(thing, place)
        self.slots.append(Slot(place, target, thing, given, now))
        return given

    def hold_state(self, thing: Any, place: Place, now: Any, owner: Any, setting: bool) -> Any:
        """`hold`, for the library's own state, whose numbers are always inputs."""
        if is_array(thing) or type(thing) in NUMBERS:
            own = read_only(thing) if self.only_lends(thing, place) else copied(thing)
            given = self.input(own, place, setting, thing)
        else:
            given = self.take(thing, place)
        self.slots.append(Slot(place, place.source, thing, given, now, owner))
        return given

    def only_lends(self, numbers: Any, place: Place) -> bool:
        """Whether the call gets a view of these numbers, and not a copy that it may write to."""
        is_huge = getattr(numbers, "size", 1) > HUGE_ARRAY
        return is_huge and written(place) not in self.attempt.varying

    def input(self, actual: Any, place: Place, setting: bool, real: Any = None) -> Any:
        """Make numbers an input of the compiled code, and give their tracer."""
        tracer, node = self.trace.input(actual, setting)
        tracer.read_only = type(actual) is ndarray and not actual.flags.writeable
        real = actual if real is None else real
        self.inputs[id(tracer)] = Feed(place, real, tracer, node)
        return tracer

    def varies(self, place: Place) -> bool:
        return place.source in self.attempt.varying

    def remember(self, real: Any, copy: Any, source: str = "") -> Any:
        known = Copy(real, copy, source or self.guards.name_of(real))
        self.copies[id(real)] = self.originals[id(copy)] = known
        return copy

    def original(self, thing: Any) -> Any:
        """The real object that this stands for, or itself."""
        known = self.originals.get(id(thing))
        return thing if known is None or type(thing) is Tracer else known.real

    def follow(self, code: CodeType) -> None:
        if code not in self.codes:
            self.codes[code] = None
            self.names.update(code.co_names)
            for constant in code.co_consts:
                if type(constant) is CodeType:
                    self.follow(constant)
            waiting, self._waiting = self._waiting, []
            for names, action in waiting:
                self.when_named(names, action)

    def may_catch(self, *errors: str) -> bool:
        """Whether any followed code has a handler, and names one of these errors or all."""
        names = {*errors, "Exception", "BaseException"}
        handling = [code for code in self.codes if code.co_exceptiontable]
        return any(not names.isdisjoint(x.co_names) or _BARE_EXCEPT in x.co_code for x in handling)

    def when_named(self, names: set[str], action: Callable[[], None]) -> None:
        """Do something before any code that has one of these names in it can run."""
        if names.isdisjoint(self.names):
            self._waiting.append((names, action))
        else:
            action()

    def refuse(self, place: Place, problem: str, stores: bool = False) -> NoReturn:
        """Raise, and keep the error in case the function catches it."""
        self.error = self.error or TraceError(self.blame(place, problem, stores))
        raise self.error

    def blame(self, place: Place, problem: str, stores: bool) -> str:
        site = self.line_with(place.key, "STORE") if stores else None
        site = site or place.site or self.line_with(place.key, "") or self.attempt.root.site
        return f"`{place.name}` {problem}{quoted(*site)}"

    def line_with(self, name: str, verb: str) -> Site | None:
        """The line of the newest followed code that does this to a variable or an attribute."""
        for code in reversed(self.codes):
            steps = dis.get_instructions(code) if name in code.co_names + code.co_freevars else ()
            for step in steps:
                if step.argval == name and step.opname.startswith(verb) and step.positions:
                    return code.co_filename, step.positions.lineno or code.co_firstlineno
        return None

    def close(self) -> None:
        """Let go of the copies, which are in cycles and would keep the whole trace alive."""
        for release in self.at_close:
            release()
        for part in vars(self).values():
            if type(part) in (list, dict):
                part.clear()
        del self.trace
        self.error = None
