"""What a parameter holds, for one call or for every caller."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import callers, classes, configs
from shardlint.backward.refs import Call, Fact, Frame, Ref, remembered
from shardlint.backward.values import Class, Instance, Map, Scalar, Seq, Unknown, is_number


@remembered((Fact(Unknown()),))
def value(frame: Frame, name: str) -> Sequence[Fact]:
    scope = frame.scope
    here = declaration(frame, name)
    if scope.positional[:1] == [here.node]:
        if frame.receiver:
            return [Fact(frame.receiver)]
        if not frame.call and (receiver := classes.usual_receiver(frame)):
            return [Fact(receiver)]
    if frame.call:
        return list(_passed(frame, frame.call, name))
    known = callers.of(frame)
    facts = [
        fact._replace(picks=(*fact.picks, *_picks(caller)))
        for caller in known.frames
        for fact in value(caller, name)
    ]
    if known.frames and known.complete:
        return facts
    is_numeric = facts and _annotation(here) in ("int", "float")
    is_numeric = is_numeric and all(is_number(fact.value) for fact in facts)
    others = [Fact(Scalar()) if is_numeric else here.unknown]
    if not known.frames:  # else the calls show more than an annotation, which may be out of date
        others += _annotated(here)
    if not known.frames and not known.unresolved:
        others += _default(here) or configs.click_default(here.at(scope.node), name)
    return facts + [fact._replace(picks=(*fact.picks, (scope, None))) for fact in others]


def _picks(caller: Frame) -> Iterator[tuple[object, object]]:
    """A call of an inner function also settles which call of the outer one made it."""
    frame: Frame | None = caller
    while frame and frame.call:
        yield frame.scope, frame.call
        frame = frame.closure


def declaration(frame: Frame, name: str) -> Ref:
    return (frame.closure or frame).ref(frame.scope.parameters[name])


def positional(frame: Frame) -> list[str]:
    """The parameters that a call's positional arguments fill, in order."""
    return [p.name.value for p in frame.scope.positional[frame.receiver is not None :]]


def argument(frame: Frame, name: str) -> Ref | None:
    """The expression that this frame's call passes for a parameter."""
    order = positional(frame)
    position = order.index(name) if name in order else None
    return frame.call.arg(position, name) if frame.call else None


def _passed(frame: Frame, call: Call, name: str) -> Iterator[Fact]:
    here = declaration(frame, name)
    star = frame.scope.parameters[name].star
    if star == "*":
        rest = call.args[len(positional(frame)) :]
        yield Fact(Seq("tuple", rest, len(rest), closed=not call.more_args))
    elif star == "**":
        extra = tuple(pair for pair in call.keywords if pair[0] not in frame.scope.parameters)
        yield Fact(Map(extra, closed=not call.more_keywords))
    elif given := argument(frame, name):
        guards = call.site.guards
        for fact in given.facts:
            yield fact.noting(given, f"passed as `{name}`").under(guards)
        if any(type(value) is Unknown for value in given.values):
            yield from _annotated(here)
    elif call.is_open:
        yield here.unknown
    else:
        yield from [fact.under(call.site.guards) for fact in _default(here)] or [here.unknown]


def _default(parameter: Ref) -> list[Fact]:
    node = cst.ensure_type(parameter.node, cst.Param)
    if not node.default:
        return []
    default = parameter.at(node.default)
    return [fact.noting(default, f"the default of `{node.name.value}`") for fact in default.facts]


def _annotation(parameter: Ref) -> str:
    annotation = cst.ensure_type(parameter.node, cst.Param).annotation
    return syntax.dotted(annotation and annotation.annotation)


def _annotated(parameter: Ref) -> list[Fact]:
    annotation = cst.ensure_type(parameter.node, cst.Param).annotation
    if not annotation or not syntax.dotted(annotation.annotation):
        return []
    kinds = parameter.at(annotation.annotation).values
    return [Fact(Instance(kind)) for kind in kinds if isinstance(kind, Class)]
