"""Conditions against truth tables: each is the set of worlds and outcomes in which it holds."""

from itertools import product
from random import Random

import pytest

from shardlint.analysis import limits
from shardlint.analysis.conditions import Chance, Logic
from shardlint.jobs.topologies import worlds_for

WORLDS = worlds_for(())
CHANCES = (Chance.FREE, Chance.OPAQUE, Chance.FAULT, Chance.FREE, Chance.DIFFERS)
OUTCOMES = list(product([False, True], repeat=len(CHANCES)))
ALL = WORLDS.everything
_OLD = 3  # atoms that are made before the mark


class Formulas:
    """A table has, for each outcome of the atoms, the mask of the worlds in which it holds."""

    def __init__(self, seed):
        self.random, self.logic = Random(seed), Logic(WORLDS)
        self.logic.steps = 10**9
        self.atoms = [self.logic.atom(chance) for chance in CHANCES[:_OLD]]
        self.mark = self.logic.mark()
        self.atoms += [self.logic.atom(chance) for chance in CHANCES[_OLD:]]

    def any(self, depth=4):
        kind = self.random.choice(["atom", "atom", "worlds"] + ["not", "and", "or"] * depth)
        if kind == "atom":
            index = self.random.randrange(len(CHANCES))
            return self.atoms[index], {outcome: ALL * outcome[index] for outcome in OUTCOMES}
        if kind == "worlds":
            masks = [0, ALL, WORLDS.usual, WORLDS.where(lambda world: world.rank == 0)]
            mask = self.random.choice([*masks, self.random.getrandbits(len(WORLDS.each))])
            return self.logic.within(mask), dict.fromkeys(OUTCOMES, mask)
        a, first = self.any(depth - 1)
        if kind == "not":
            return ~a, {outcome: ALL & ~first[outcome] for outcome in OUTCOMES}
        b, second = self.any(depth - 1)
        if kind == "and":
            return a & b, {outcome: first[outcome] & second[outcome] for outcome in OUTCOMES}
        return a | b, {outcome: first[outcome] | second[outcome] for outcome in OUTCOMES}

    def table(self, cond):
        """Read off the diagram itself, with none of the operations that are under test."""
        orders, found = [atom.order for atom in self.atoms], {}
        for outcome in OUTCOMES:
            node = cond
            while node.chance:
                node = node.high if outcome[orders.index(node.order)] else node.low
            found[outcome] = node.worlds
        return found


def _for_some(table, open_atoms, false_atoms=()):
    found = dict.fromkeys(OUTCOMES, 0)
    for outcome, other in product(OUTCOMES, repeat=2):
        wanted = (False if i in false_atoms else outcome[i] for i in range(len(CHANCES)))
        if all(i in open_atoms or other[i] == value for i, value in enumerate(wanted)):
            found[outcome] |= table[other]
    return found


@pytest.fixture(params=range(5))
def formulas(request):
    return Formulas(request.param)


def test_connectives_and_one_object_for_each_table(formulas):
    known = {}
    for _ in range(100):
        cond, table = formulas.any()
        assert formulas.table(cond) == table
        assert known.setdefault(tuple(table.values()), cond) is cond
        assert bool(cond) == any(table.values())


def test_what_a_condition_says_of_itself(formulas):
    for _ in range(60):
        cond, table = formulas.any()
        worlds, always = 0, ALL
        for mask in table.values():
            worlds, always = worlds | mask, always & mask
        assert (cond.worlds, cond.always) == (worlds, always)
        assert cond.sampled == any(0 != mask != ALL for mask in table.values())
        by_clock = _for_some(table, [CHANCES.index(Chance.DIFFERS)]) != table
        assert cond.splits == (by_clock or any(map(WORLDS.splits, table.values())))


def test_one_world_and_some_outcome(formulas):
    for _ in range(10):
        cond, table = formulas.any()
        world = formulas.random.randrange(len(WORLDS.each))
        there = {outcome: ALL * (mask >> world & 1) for outcome, mask in table.items()}
        assert formulas.table(cond.on(world)) == there
        unseen = cond.for_some(Chance.OPAQUE, Chance.FAULT)
        assert formulas.table(unseen) == _for_some(table, [1], false_atoms=[2])
        assert formulas.table(cond.before(formulas.mark)) == _for_some(table, [3, 4])


def test_exponential_formula_stays_small_and_possible():
    logic = Logic(WORLDS)
    logic.steps = 10**6
    firsts, seconds = ([logic.atom(Chance.FREE) for _ in range(40)] for _ in range(2))
    on_rank_0 = logic.within(WORLDS.where(lambda world: world.rank == 0))
    found = logic.false
    for a, b in zip(firsts, seconds, strict=True):
        found = (found | a & b & on_rank_0).blurred()
    assert found.is_within(limits.TEST_NODES)
    assert (found.worlds, found.always) == (on_rank_0.worlds, 0)


def test_work_on_conditions_is_paid_in_steps():
    logic = Logic(WORLDS)
    a, b = logic.atom(Chance.FREE), logic.atom(Chance.FREE)
    with pytest.raises(limits.OutOfSteps):
        a & b
