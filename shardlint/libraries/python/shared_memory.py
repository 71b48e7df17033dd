"""`multiprocessing.shared_memory`: segments, their buffers, and the arrays that view those."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from shardlint.analysis.conditions import Cond
from shardlint.analysis.events import Event
from shardlint.analysis.interpreter import calls
from shardlint.analysis.interpreter.attributes import library_object
from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    NONE,
    Array,
    Call,
    Class,
    Function,
    Instance,
    Made,
    Native,
    Number,
    Text,
    Value,
    possible,
)
from shardlint.libraries.registry import table

SEGMENT = "multiprocessing.shared_memory.SharedMemory"
BUFFER = f"{SEGMENT}.buf"
NDARRAY, FROM_BUFFER = "numpy.ndarray", "numpy.frombuffer"
_BUFFER_AT = {NDARRAY: 2, FROM_BUFFER: 0, "torch.frombuffer": 0}
_SIZE = "the size of a segment"

table.notable |= {BUFFER}


@dataclass(slots=True, eq=False)
class Opened(Event):
    """Where it neither `creates` nor `attaches`, the call does not show which it does."""

    segment: Made
    creates: Cond
    attaches: Cond


@dataclass(slots=True, eq=False)
class Viewed(Event):
    """An array is laid over `buffer`, which may be that of a segment."""

    call: Call
    buffer: Value
    result: Array


@dataclass(slots=True, eq=False)
class Closed(Event):
    """`position` is how many evaluations the run had made by then."""

    segment: Made
    position: int

    @property
    def lasts(self) -> bool:
        """It does not if it was done at exit, or in a worker that has its own mapping."""
        return (self,) in self.segment.cells


def segment_of(buffer: Value) -> Made | None:
    owner = buffer.call.receiver if isinstance(buffer, Made) and buffer.name == BUFFER else None
    return owner if isinstance(owner, Made) else None


def is_handle(value: Value, segment: Made) -> bool:
    """Whether a value is the segment, or the instance of an heir that stands for it."""
    return value is segment or value is segment.cells.get(("heir",))


def measured(value: Value) -> Value | None:
    """The segment whose size a value is."""
    return value.sources[0] if isinstance(value, Number) and value.cause == _SIZE else None


@table.function(SEGMENT)
def _open(run: Run, call: Call) -> Value:
    segment, flag = Made(run.clock, SEGMENT, call), call.value(1, "create")
    creates = run.truth(flag) if flag else run.logic.false
    attaches = run.logic.false if flag is None and call.is_open else ~creates
    run.record(Opened(call.site, segment, creates, attaches))
    return segment


@table.function(f"{SEGMENT}.__init_subclass__")
def _heir(run: Run, call: Call) -> None:
    """One with the same parameters opens a segment, also if it does so by hand."""
    cls = call.receiver
    assert isinstance(cls, Class)
    if isinstance(own := run.load(cls, "__init__"), Function):
        if [each.arg for each in own.node.args.args[1:3]] == ["name", "create"]:
            run.store(cls, "__init__", Native(partial(_start, own)))


def _start(own: Function, run: Run, call: Call) -> Value:
    run.call(own, call)
    heir = call.value(0)
    if isinstance(heir, Instance) and library_object(run, heir) is None:
        calls.construct_base(run, heir, call.with_args(*call.args[1:]))
    return NONE


@table.attribute(BUFFER)
def _buffer(run: Run, call: Call) -> Value:
    return Made(run.clock, BUFFER, call)


table.function(f"{BUFFER}.__getitem__", f"{BUFFER}.cast")(
    lambda run, call: call.receiver if _is_whole_or_slice(call) else None
)


def _is_whole_or_slice(call: Call) -> bool:
    return call.name.endswith(".cast") or getattr(call.value(0), "kind", "") == "slice"


@table.attribute(f"{SEGMENT}.name")
def _name(run: Run, call: Call) -> Value:
    return Text(run.clock, call.site, free=True)


@table.function(f"{BUFFER}.__len__")
@table.attribute(f"{SEGMENT}.size", f"{BUFFER}.nbytes")
def _size(run: Run, call: Call) -> Value:
    segment = segment_of(call.receiver) or call.receiver
    return Number(run.clock, call.site, (segment,), True, cause=_SIZE)


@table.function(f"{SEGMENT}.close")
def _close(run: Run, call: Call) -> Value:
    if segment := library_object(run, call.receiver):
        event = Closed(call.site, segment, len(run.seen))
        run.record(event)
        run.overwrite(segment, (event,), NONE)
    return NONE


@table.function(*_BUFFER_AT)
def _view(run: Run, call: Call) -> Value | None:
    buffer = call.value(_BUFFER_AT[call.name], "buffer")
    if buffer is None or not any(map(segment_of, possible(buffer))):
        return None
    view = Array(run.clock, call.site, (buffer,), True, call.name.partition(".")[0], origin=call)
    run.record(Viewed(call.site, call, buffer, view))
    return view
