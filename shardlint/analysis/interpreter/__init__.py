"""Python's semantics over abstract values. It knows no rule and no library, and executes nothing.

Each module here has the functions for one part of the language. They reach each other through the
methods of `Run`, which `Interpreter` ties to them.
"""

from __future__ import annotations

from shardlint.analysis.interpreter import (
    attributes,
    calls,
    containers,
    exceptions,
    expressions,
    modules,
    operators,
    outsiders,
    statements,
    truth,
)
from shardlint.analysis.run import Run


class Interpreter(Run):
    evaluate = expressions.evaluate
    test = expressions.test
    block = statements.block
    assign = statements.assign
    call = calls.invoke
    attribute = attributes.attribute
    has_attribute = attributes.has_attribute
    set_attribute = attributes.set_attribute
    member = attributes.member
    item = containers.item
    set_item = containers.set_item
    items = containers.items
    operate = operators.operate
    compute = operators.compute
    import_file = modules.import_file
    any_instance = outsiders.any_instance
    stop = exceptions.stop
    truth = truth.truth
