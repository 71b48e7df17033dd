"""Seeded random programs on integers, whose course depends on a few unknown inputs.

They keep to what the interpreter assumes: an unknown loop has an item, only a `raise` fails, its
handler is at most two calls away, no handler ends with a `raise`, and no `finally` hides one.
"""

from random import Random

FLAGS = 3

_PRELUDE = """\
import given
c0, c1, c2, n, rows = given.flag(0), given.flag(1), given.flag(2), given.number(), given.rows()
g = 0
class Box:
    w = 7
    def __init__(self, v):
        self.v = v
    def put(self, v):
        self.v = v
        return self.w
    @property
    def twice(self):
        return 2 * self.v
class Heir(Box):
    w = 8
    def put(self, v):
        return super().put(v + 1)
"""
_ERRORS = ("ValueError", "KeyError")
_CAUGHT = (*_ERRORS, "LookupError", "Exception", "(KeyError, ValueError)")


def program(seed):
    return _Writer(Random(seed)).program()


def _indented(lines):
    return ["    " + line for line in lines]


class _Writer:
    def __init__(self, random):
        self._random, self._pick = random, random.choice
        self._callable = []
        self._loops = 0

    def program(self):
        lines = []
        for name in ("f0", "f1"):
            head = f"def {name}(l, d, o, x, y=2, *more, z=3, **named):"
            extras = ["print(len(more))", "print(named.get('k', -1))"]
            body = ["global g", *extras, *self._scope(), f"return {self._number()}"]
            lines += [head, *_indented(body)]
            self._callable.append(name)
        start = ["global g", "x, y, z, l, d, o = 0, 1, 2, [3], {'a': 4}, Box(5)"]
        ending = [f"print({each})" for each in ("x", "y", "z", "g", "l[-1]", "d.get('b')", "o.v")]
        lines += ["def main():", *_indented([*start, *self._scope(), *ending]), "main()"]
        return _PRELUDE + "\n".join(lines) + "\n"

    def _scope(self):
        closure = ["def swap(new):", "    nonlocal z", "    old, z = z, new", "    return old"]
        return [*closure, *self._block(2, ("return",), 4)]

    def _number(self, depth=1):
        pick = self._pick
        if not depth or self._random.random() < 0.55:
            held = ("l[0]", "l[-1]", "len(l)", "d['a']", "d.get('b', 6)", "o.v", "o.w", "o.twice")
            return pick([str(self._random.randrange(5)), pick("xyzg"), pick("xyzn"), pick(held)])
        a, b = self._number(depth - 1), self._number(depth - 1)
        forms = (
            *(f"({a} {pick(['+', '-', 'or', 'and'])} {b})", f"({a} % 3)", f"max({a}, {b})"),
            *(f"({a} if {self._test(0)} else {b})", f"(lambda p, q={b}: p - q)({a})"),
            *(f"swap({a})", f"o.put({a})", f"sum([e + {a} for e in (1, 2) if {self._test(0)}])"),
        )
        return pick(forms)

    def _test(self, depth=1):
        pick = self._pick
        flag = f"c{self._random.randrange(FLAGS)}"
        if not depth:
            compared = f"{self._number(0)} {pick(['==', '!=', '<', '>='])} {self._number(0)}"
            others = ("'b' in d", f"{self._number(0)} in l", "isinstance(o, Heir)", pick("xyzn"))
            return pick([flag, flag, f"not {flag}", compared, pick(others)])
        return pick(
            [flag, self._test(0), f"({self._test(0)} {pick(['and', 'or'])} {self._test(0)})"]
        )

    def _block(self, depth, exits, most=2):
        count = self._random.randint(1, most)
        lines = [line for _ in range(count) for line in self._statement(depth, exits)]
        return [*lines, f"print({self._number()})"]

    def _inner(self, depth, exits):
        """A block that may end by leaving."""
        lines = self._block(depth - 1, exits)
        if self._random.random() < 0.3:
            leave = self._pick([*exits, f"raise {self._pick(_ERRORS)}"])
            leave += f" {self._number(0)}" * (leave == "return")
            lines += self._pick([[leave], [f"if {self._test()}:", f"    {leave}"]])
        return _indented(lines)

    def _statement(self, depth, exits):
        if not depth or self._random.random() < 0.5:
            return [self._simple()]
        return self._pick([self._if, self._if, self._loop, self._try])(depth, exits)

    def _simple(self):
        pick, a, b = self._pick, self._number(), self._number(0)
        target = pick(["x", "y", "z", "g", "o.v", "d['a']", "l[0]", "l[-1]"])
        forms = [f"{target} = {a}", f"{pick('xyz')} = {a}", f"{target} += {b}", f"x, y = {a}, {b}"]
        rarer = (
            *(f"l.append({a})", f"l = [{a}, {b}]", f"l = l[:1] + [{a}]", f"l += [{a}]"),
            *(f"d['b'] = {a}", "d.pop('b', None)", f"d.setdefault('b', {a})", f"d.update(b={a})"),
            *(f"d = {{**d, 'a': {a}}}", f"o = {pick(['Box', 'Heir'])}({a})", f"o.w = {a}"),
            *(f"x, *_ = {pick(['l', f'{a}, {b}'])}", f"assert {self._test()}"),
        )
        forms += [pick(rarer), pick(rarer)]
        if self._callable:
            more = (f"{a}", f"{a}, {b}, 1", f"z={b}, x={a}", f"*[{a}, {b}]", f"{a}, **dict(k={b})")
            forms += [f"{pick('xyz')} = {pick(self._callable)}(l, d, o, {pick(more)})"] * 2
        return pick(forms)

    def _if(self, depth, exits):
        lines = [f"if {self._test()}:", *self._inner(depth, exits)]
        for head in self._pick([[], ["else:"], [f"elif {self._test()}:", "else:"]]):
            lines += [head, *self._inner(depth, exits)]
        return lines

    def _loop(self, depth, exits):
        self._loops += 1
        turn, name = f"turn{self._loops}", self._pick("xy")
        items = self._pick([f"({self._number(0)}, {self._number(0)})", "rows", "range(3)", "l[:2]"])
        counted = [f"{turn} = 0", f"while {turn} < {self._pick('2n')}:", f"    {turn} += 1"]
        lines = self._pick([[f"for {name} in {items}:"], [f"for {name} in {items}:"], counted])
        lines += self._inner(depth, (*exits, "break", "continue"))
        return lines + (
            ["else:", *self._inner(depth, exits)] if self._random.random() < 0.2 else []
        )

    def _try(self, depth, exits):
        lines = ["try:", *self._inner(depth, exits)]
        lines += _indented([f"if {self._test()}:", f"    raise {self._pick(_ERRORS)}"])
        handler, other = (f"except {self._pick(_CAUGHT)}:" for _ in range(2))
        clauses = (
            [handler],
            [handler, other],
            [handler, "else:"],
            [handler, "finally:"],
            ["finally:"],
        )
        for head in self._pick(clauses):
            inner = self._cleanup() if head == "finally:" else self._inner(depth, exits)
            lines += [head, *inner, "    pass"]
        return lines

    def _cleanup(self):
        """It calls nothing that may raise."""
        functions, self._callable = self._callable, []
        lines = self._block(0, ())
        self._callable = functions
        return _indented(lines)
