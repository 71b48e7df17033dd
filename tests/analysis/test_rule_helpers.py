"""Each helper that docs/writing-a-rule.md names, as a rule from another package uses it."""

import libcst as cst
import pytest
from libcst.helpers import parse_template_expression

from shardlint.analysis import calls, follow, guards, slices
from shardlint.analysis.refs import Step
from shardlint.analysis.values import constant
from shardlint.fixes import edits
from shardlint.fixes.imports import Namer
from shardlint.rule import Report

from .third_party import answers, outcome


def given(origin):
    return calls.arguments(origin).arg(0, "size")


def row(ref):
    return ref.span()[1].row


@pytest.mark.parametrize(
    ("origin", "text", "expected"),
    [
        ("vendor.use", "from vendor import use as go\ngo(1)\nuse(2)", ["go(1)"]),
        ("vendor.use", "import vendor\ngo = functools.partial(vendor.use, 1)\ngo()", ["go()"]),
        ("vendor.use", "import vendor\n@vendor.use\ndef f(): pass", ["vendor.use"]),
        ("vendor.use", "import vendor\ndef f():\n    vendor.use(1)", ["vendor.use(1)"]),
        (".squeeze", "def f(x, squeeze):\n    x.squeeze(squeeze)\n    x.squeezed", ["x.squeeze"]),
        ("def __reduce__", "class A:\n    def __reduce__(self): return 1", ["__reduce__"]),
        ("def setup", "def setup(): pass\ndef set_up(): pass\nset_up()", ["setup"]),
        ("'RANK'", "def f(g):\n    g('RANK', 'RANKS', 'A RANK', RANK)  # 'RANK'", ["'RANK'"]),
        ("'RANK'", "def f(g):\n    g('RANK is', f'RANK={g}')", ["'RANK is'", "f'RANK={g}'"]),
        ("~.*_rank", "def f(a, my_rank):\n    a.b_rank, my_rank, a.rank", ["a.b_rank", "my_rank"]),
    ],
)
def test_origins(origin, text, expected):
    assert list(dict.fromkeys(answers(text, lambda ref: ref.text, (origin,)))) == expected


def test_facts_have_each_value_with_its_trail():
    text = """
        import vendor
        def run(count):
            vendor.use(size=count)
        small = 2
        run(small if vendor.ask(1) else 8)
    """

    def ask(origin):
        facts = given(origin).facts
        return {f.value.value: [(row(step.at), step.note) for step in f.trail] for f in facts}

    passed = (5, "passed as `count`")
    assert answers(text, ask) == [{2: [(4, "assigned to `small`"), passed], 8: [passed]}]


def test_values_and_constant_are_those_of_one_call():
    text = "import vendor\ndef run(x):\n    vendor.use(x)\nrun(1)\nrun(2 if vendor.ask(1) else 3)"

    def ask(origin):
        argument = origin.at(origin.node.args[0].value)
        return list(map(constant, argument.values)), constant(argument.constant)

    assert answers(text, ask) == [([1], 1), ([2, 3], ...)]


def test_uses_follow_a_value_through_calls_and_containers():
    text = """
        import vendor
        def close(held):
            held["it"].close()
        made, other = vendor.use(1), vendor.open(1)
        close({"it": made})
        other.close()
    """
    [found] = answers(text, lambda at: [use.text for use in follow.uses(at, follow.made_by(at))])
    assert found == ["vendor.use(1)", "made", 'held["it"]']


def test_what_a_call_runs():
    text = """
        import vendor
        def a(): return 1
        def b(): return 3
        def c(): return 2
        step = a if vendor.ask(1) else c
        vendor.use(step())
        vendor.use(functools.partial(vendor.make, 3)(kind=4))
        vendor.use(b())
    """

    def ask(origin):
        site = given(origin)
        made = {
            name: (call.args[0].constant.value, call.arg(None, "kind").constant.value)
            for name, call in calls.library_calls(site).items()
            if name.startswith("vendor.")
        }
        return [frame.definition.text for frame in calls.entered(site)], made

    assert answers(text, ask) == [(["a", "c"], {}), ([], {"vendor.make": (3, 4)}), (["b"], {})]


def test_feasible_relates_a_fact_to_another_place():
    text = """
        import vendor
        def f(large):
            vendor.use(8 if large else 2)
            if large:
                vendor.split()
    """

    def ask(origin):
        [split] = origin.frame.tree.reads(".split")
        facts = given(origin).facts
        return {fact.value.value: guards.feasible(fact, origin.at(split)) for fact in facts}

    assert answers(text, ask) == [{8: True, 2: False}]


def test_sources_are_what_a_value_is_computed_from():
    text = """
        import vendor
        rows, idle = vendor.read("a"), vendor.read("b")
        def scaled(x):
            return x * 4
        vendor.use(scaled(rows) + vendor.noise(1))
    """
    [found] = answers(text, lambda origin: {ref.text for ref in slices.sources(given(origin))})
    assert {'vendor.read("a")', "4", "vendor.noise(1)"} <= found
    assert 'vendor.read("b")' not in found


def test_for_any_caller_forgets_the_callers_that_were_seen():
    text = """
        import vendor
        def run(size=4):
            fixed = 2
            vendor.use(size)
            vendor.use(fixed)
        run()
    """

    def ask(origin):
        return constant(given(origin).constant), constant(given(origin).for_any_caller.constant)

    assert answers(text, ask) == [(4, ...), (2, 2)]


def _rounded(origin):
    size, name = given(origin), Namer(origin)
    parts = {"ceil": name.node("math.ceil"), "size": edits.expression(size)}
    new = edits.replace(size, parse_template_expression("{ceil}({size})", **parts))
    keyword = edits.set_keyword(origin, "exact", cst.Name("True"))
    fix = edits.fix("round it", new, keyword, name.edits, safe=False)
    yield Report(size, "it may be a fraction", [Step(origin, "it fails here")], fix)


@pytest.mark.parametrize(
    ("head", "texts"),
    [
        ("", {"import math\n\n", "math.ceil(é)"}),
        ("from math import ceil as up\n", {"up(é)"}),
        ("math = 1\n", {"import math as _math\n\n", "_math.ceil(é)"}),
    ],
)
def test_a_fix_is_built_from_nodes_with_the_files_own_names(head, texts):
    text = f"import vendor\n{head}def f(é):\n    vendor.use(é)\n"
    [finding] = outcome(text, _rounded).findings
    assert finding.fix.applicability == "unsafe"
    assert {edit.text for edit in finding.fix.edits} == {*texts, ", exact=True"}
    [edit] = (edit for edit in finding.fix.edits if "(é)" in edit.text)
    assert (edit.location, edit.end_location) == (finding.location, finding.end_location)
    assert [step.message for step in finding.related] == ["it fails here"]


def test_an_edit_that_cannot_be_made_leaves_no_fix():
    [finding] = outcome("import vendor\nvendor.use(x for x in (1, 2))", _rounded).findings
    assert finding.fix is None


def test_worth_parsing_may_still_be_overridden():
    found = answers("import vendor\nvendor.use(1)", row, worth_parsing=lambda *args: True)
    assert found == [2]
