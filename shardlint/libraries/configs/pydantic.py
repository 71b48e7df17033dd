"""pydantic's models, which make their fields of plain data and run their validators."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from shardlint.analysis.run import Run
from shardlint.analysis.values import (
    NONE,
    Arg,
    Bound,
    Call,
    Class,
    Function,
    Instance,
    Map,
    Native,
    Value,
    constant,
    possible,
)
from shardlint.libraries.configs import contents, signatures
from shardlint.libraries.python import containers, records
from shardlint.libraries.registry import table

_MODEL = "pydantic.BaseModel"
_AFTER = ("after",)  # the cell of a validator that gets the finished model

table.aliases |= {
    **dict.fromkeys(("pydantic_settings.BaseSettings", "pydantic.BaseSettings"), _MODEL),
    "pydantic.v1": "pydantic",
}


@table.function(f"{_MODEL}.__init_subclass__")
def _model(run: Run, call: Call) -> Value:
    cls = call.receiver
    assert isinstance(cls, Class)
    is_own = "__init__" in cls.cells
    plain = records.with_fields(cls, _MODEL).cells["__init__"]
    if not is_own:
        cls.cells["__init__"] = Native(partial(_initialise, plain))
    return cls


def _initialise(plain: Value, run: Run, call: Call) -> Value:
    instance = call.args[0].value
    if not isinstance(instance, Instance):
        return NONE
    keywords = dict(call.keywords)
    for name, field in signatures.parameters(run, instance.cls).items():
        if name in keywords and any(map(_is_plain_data, possible(keywords[name].value))):
            value, site = keywords[name]
            tree = contents.table_of(run, value) or value
            keywords[name] = Arg(signatures.argument(run, name, field, tree, call, False), site)
    run.call(plain, replace(call, keywords=keywords))
    for base in reversed(instance.cls.mro):
        for name, member in base.cells.items() if isinstance(base, Class) else ():
            if isinstance(member, Function) and (
                _AFTER in member.cells or name == "model_post_init"
            ):
                context = [NONE] * (name == "model_post_init")
                run.apply(Bound(member, instance), call.site, *context)
    return NONE


def _is_plain_data(value: Value) -> bool:
    return isinstance(value, Map) or containers.is_record(value) or isinstance(constant(value), str)


@table.function("pydantic.model_validator")
def _validator(run: Run, declared: Call) -> Value:
    def decorate(run: Run, call: Call) -> Value | None:
        function = call.value(0)
        if isinstance(function, Function) and constant(declared.value(None, "mode")) == "after":
            function.cells[_AFTER] = NONE
        return function

    return Native(decorate)


@table.function(f"{_MODEL}.model_validate", f"{_MODEL}.parse_obj")
def _validated(run: Run, call: Call) -> Value | None:
    cls, tree = call.receiver, contents.table_of(run, call.value(0, "obj"))
    if not isinstance(cls, Class):
        return None
    return signatures.called(run, cls, tree, call, outside=tree is None)


@table.function(f"{_MODEL}.model_copy", f"{_MODEL}.copy")
def _copy(run: Run, call: Call) -> Value | None:
    update = call.value(None, "update")
    entries = run.entries(update) if isinstance(update, Map) else {}
    keywords = {
        key: Arg(value, call.site) for key, value in entries.items() if isinstance(key, str)
    }
    is_open = update is not None and (not isinstance(update, Map) or len(keywords) < len(entries))
    return records.replaced(
        run, Call(call.site, (Arg(call.receiver, call.site),), keywords, more_keywords=is_open)
    )
