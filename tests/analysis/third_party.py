"""A rule from another package, written against docs/writing-a-rule.md alone."""

from unittest import mock

from shardlint.engine import catalog, scheduling
from shardlint.rule import Rule
from shardlint.settings.options import Options

from .projects import project


def outcome(text, check, origins=("vendor.use",), options=None, **fields):
    """What the engine makes of a project, with no other rule. `check` takes the origin."""
    body = {"code": "XYZ001", "name": "mine", "origins": origins, "check": staticmethod(check)}
    rule = type("Mine", (Rule,), {"__doc__": "A rule of mine.", **body, **fields})()
    with mock.patch.object(catalog, "load", lambda: {rule.code: rule}):
        found = scheduling.search(project(text), [rule.code], options or Options())
    assert found.failures == [], found.failures
    return found


def answers(text, ask, origins=("vendor.use",), **fields):
    """What a question gives at each origin, in the order of the runs."""
    given = []

    def check(origin):
        given.append(ask(origin))
        return ()

    outcome(text, check, origins, **fields)
    return given
