"""The defaults of command-line options: argparse, absl, ml_collections and click."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import libcst as cst

from shardlint.analysis.concrete import syntax
from shardlint.backward import calls
from shardlint.backward.refs import Call, Fact, Ref
from shardlint.backward.values import Const, Made, Scalar, Seq
from shardlint.project.index import UnitId

OPTION = Scalar(cause="a number from the command line")
READ = "read as"  # starts the note of the step at which an option is read
_MOST_PARSERS = 40
_MOST_CONFIG_FILES = 8
_NUMERIC_DEFINERS = ("DEFINE_integer", "DEFINE_float")
_CONFIG_DEFINER = "DEFINE_config_file"
_DEFINERS = (*_NUMERIC_DEFINERS, "DEFINE_bool", "DEFINE_boolean", "DEFINE_string", _CONFIG_DEFINER)


def options_near(ref: Ref, name: str) -> list[Fact]:
    found = [call for call in _declarations(ref, ["add_argument"], name) if _dest(call) == name]
    if len(found) > 1 and found[0].site.path != ref.path:
        return []
    facts = [fact for call in found for fact in option_value(call, name)]
    if found and (newer := _set_default(found[0].site, name)):
        others = [fact for fact in facts if not isinstance(fact.value, Const)]
        return [*(fact.noting(newer, f"the default of `{name}`") for fact in newer.facts), *others]
    return facts


def _set_default(option: Ref, name: str) -> Ref | None:
    session = option.session
    units = session.index.mentions(option.path, "set_defaults")
    mentions = (mention for unit in units for mention in session.mentions(unit, ".set_defaults"))
    sites = filter(None, map(calls.called_at, mentions))
    return next(filter(None, (calls.arguments(site).arg(None, name) for site in sites)), None)


def declared_names(namespace: Made) -> list[str]:
    """The options that the file which parses them declares."""
    site = namespace.call.site
    units = site.session.index.mentions(site.path, "add_argument")
    mentions = (m for unit in units for m in site.session.mentions(unit, ".add_argument"))
    return [_dest(calls.arguments(call)) for call in map(calls.called_at, mentions) if call]


def flags(ref: Ref, name: str) -> Iterator[Fact]:
    found = [c for c in _declarations(ref, _DEFINERS, name) if _text(c.arg(0, "name")) == name]
    for call in found if len(found) == 1 else ():
        yield from flag_value(call)


def flag_value(call: Call) -> Iterator[Fact]:
    if call.site.name == _CONFIG_DEFINER:
        yield from _config_files(call)
    elif default := call.arg(1, "default"):
        note = f"the default of --{_text(call.arg(0, 'name'))}"
        yield from (fact.noting(default, note) for fact in default.facts)
    yield Fact(OPTION) if call.site.name in _NUMERIC_DEFINERS else call.site.unknown


def _config_files(call: Call) -> Iterator[Fact]:
    """What each `get_config` makes. Facts from two files are never combined."""
    flag, session = call.site, call.site.session
    paths = session.index.config_files(flag.path)
    codes = map(session.index.code, session.index.mentions(flag.path, _CONFIG_DEFINER))
    if sum(code.count(_CONFIG_DEFINER + "(") for code in codes) > 1:  # each has files of its own
        default = _text(call.arg(1, "default")).removeprefix("./")
        paths = tuple(path for path in paths if f"/{path}".endswith(f"/{default}"))
    for path in paths if len(paths) <= _MOST_CONFIG_FILES else ():
        function = session.top_frame(UnitId(path, "get_config"))
        for fact in calls.returned(function):
            chosen = fact._replace(picks=(*fact.picks, (flag.node, path)))
            yield chosen.noting(flag, "a config file that this flag can name")


def is_loaded_by_flag(place: Ref) -> bool:
    """Such a file runs while the flags are parsed, before they set up JAX or change the config."""
    index = place.session.index
    scripts = index.mentions_above(place.path, _CONFIG_DEFINER)
    return any(script.path != place.path for script in scripts) and index.has_word(
        place.path, "get_config"
    )


def click_default(function: Ref, name: str) -> list[Fact]:
    decorators = getattr(function.node, "decorators", ())
    sites = [function.at(d.decorator) for d in decorators if isinstance(d.decorator, cst.Call)]
    declared = [calls.arguments(site) for site in sites if site.name == "option"]
    return [fact for call in declared if _dest(call) == name for fact in option_value(call, name)]


def option_value(call: Call, name: str) -> Iterator[Fact]:
    """Its default, and whatever else the user may give."""
    kind, default = call.arg(None, "type"), call.arg(None, "default")
    if (many := call.arg(None, "nargs")) and _text(many) != "?":
        yield Fact(Seq("list", (call.site.part("opaque"),)))
        if default and default.name == "None" and not call.arg(None, "required"):
            yield from (fact.noting(default, f"the default of `{name}`") for fact in default.facts)
        return
    is_single = not call.arg(None, "nargs", "action", "multiple")
    if default and is_single and not (kind and _text(default)):  # a string would be converted
        yield from (fact.noting(default, f"the default of `{name}`") for fact in default.facts)
    if kind and is_single and kind.name in ("int", "float"):
        yield Fact(OPTION).noting(call.site, f"`{name}` is a number")
        if not call.arg(None, "required") and (not default or default.name == "None"):
            yield call.site.unknown
    else:
        yield call.site.unknown


def _declarations(ref: Ref, functions: Iterable[str], name: str) -> Iterator[Call]:
    """Those in the file of `ref` if it has any, else those in connected files."""
    index = ref.session.index
    spelled = re.compile(rf"""["'](?:--?)?{name.replace("_", "[-_]")}["']""")

    def declaring(units: list[UnitId]) -> list[UnitId]:
        few = dict.fromkeys(units) if len(units) <= _MOST_PARSERS else ()
        return [unit for unit in few if spelled.search(index.code(unit))]

    units = declaring([unit for word in functions for unit in index.mentions(ref.path, word)])
    units = units or declaring(
        [u for word in functions for u in index.mentions_near(ref.path, word)]
    )
    for unit in units[:3]:
        tree = ref.session.tree(unit)
        for word in (name, f"--{name}", f"--{name.replace('_', '-')}" if "_" in name else ""):
            for node in tree.words.get("'" + word, ()) if word else ():
                site = tree.parent(tree.parent(node))
                if isinstance(site, cst.Call) and syntax.last_name(site) in functions:
                    yield calls.arguments(ref.session.frame_of(tree.scope(site)).ref(site))


def _text(ref: Ref | None) -> str:
    return (ref and syntax.string(ref.node)) or ""


def _dest(call: Call) -> str:
    spellings = sorted(map(_text, call.args), key=lambda text: not text.startswith("--"))
    return _text(call.arg(None, "dest")) or "".join(spellings[:1]).lstrip("-").replace("-", "_")
