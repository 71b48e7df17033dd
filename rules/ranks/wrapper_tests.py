"""`hasattr` and `getattr` with a default, which a wrapper answers otherwise than its model."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from shardlint.analysis import surroundings
from shardlint.analysis.conditions import Cond
from shardlint.analysis.contexts import Site
from shardlint.analysis.events import Called
from shardlint.analysis.refs import Session
from shardlint.analysis.values import MISSING, REST, Instance, Made, Unknown, constant
from shardlint.libraries import deepspeed
from shardlint.libraries.torch import modules

from . import unwrapping

ASKING = {"hasattr": 2, "getattr": 3}  # with the number of arguments


def misled(session: Session, event: Called) -> Iterator[tuple[Made, str, Cond]]:
    """Each wrapper that lacks what its model may have, with the name and when it is asked."""
    call = event.call
    name = constant(call.value(1))
    if len(call.args) != ASKING[call.name] or not isinstance(name, str):
        return
    if name in deepspeed.OF_AN_ENGINE or any(modules.has_member(k, name) for k in modules.MEMBERS):
        return  # the test is of the kind of wrapper
    for needs, wrapper in session.run.options(call.args[0].value):
        if not isinstance(wrapper, Made) or wrapper.name not in modules.MEMBERS:
            continue
        if name in wrapper.cells or REST in wrapper.cells or ("heir",) in wrapper.cells:
            continue
        if _may_have(session, wrapper, name, event.site) and not _falls_back(session, event, name):
            yield wrapper, name, needs


def _may_have(session: Session, wrapper: Made, name: str, asked: Site) -> bool:
    """A model that the run does not know may be any of the project's."""
    for model in unwrapping.models_in(wrapper):
        if isinstance(model, Instance):
            if name in model.cells or session.run.member(model.cls, name) is not MISSING:
                return True
        elif isinstance(model, Unknown) and session.index.is_of_a_model(asked.path, name):
            return True
    return False


def _falls_back(session: Session, event: Called, name: str) -> bool:
    """Whether the statement or the next one goes on to the module, or asks something else too."""
    path, test = event.site
    statement = test
    while not isinstance(statement, ast.stmt):
        if (around := surroundings.parent(session, Site(path, statement))) is None:
            return True
        statement = around
    around = surroundings.parent(session, Site(path, statement))
    siblings = [*ast.iter_child_nodes(around or statement)]
    place = siblings.index(statement) if statement in siblings else 0
    asked = ast.dump(event.call.args[0].site.node)
    for node in (inner for each in siblings[place : place + 2] for inner in ast.walk(each)):
        match node:
            case (
                ast.Attribute(value=owner, attr=read)
                | ast.Call(func=ast.Name(), args=[owner, ast.Constant(value=read), *_])
            ):
                if read == "module" or (read == name and ast.dump(owner) != asked):
                    return True
    return False
