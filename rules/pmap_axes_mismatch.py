from __future__ import annotations

from collections.abc import Iterator

from shardlint.backward import calls, guards, mapped, parameters
from shardlint.backward.models import naming
from shardlint.backward.refs import Call, Ref, Step
from shardlint.backward.rule import Report, Rule
from shardlint.backward.values import Function, Made, Seq


class PmapAxesMismatch(Rule):
    """`in_axes` does not fit the function or its call.

    ## What it finds
    A tuple of `in_axes` with more entries than the function has parameters, or with another
    number than a call has positional arguments. It is silent on functions and calls with `*args`.

    ## Why it matters
    JAX raises a ValueError about "pytree structure" or "in_axes specification must be a tree
    prefix". With static arguments it accepts a surplus silently, and the axes shift by one.

    ## Example
    ```python
    p_eval = jax.pmap(evaluate, in_axes=(0, 0, None))
    p_eval(params, batch, scale=2.0)
    ```

    ## Remedy
    Give `in_axes` one entry for each positional argument, `self` and static ones included.
    """

    code = "SHL302"
    name = "pmap-axes-mismatch"
    origins = (naming.PMAP,)

    def check(self, origin: Ref) -> Iterator[Report]:
        for made in mapped.made_at(origin):
            spec, static = mapped.specification(made), mapped.static_positions(made)
            axes = spec.values[0] if spec and len(spec.values) == 1 else None
            if spec and isinstance(axes, Seq) and axes.closed and static is not None:
                for problem, trail in _problems(origin, made, len(axes.items), static):
                    message = f"`in_axes` has {len(axes.items)} entries and {problem}"
                    yield Report(spec, message + "; give it one for each", trail)


def _problems(
    origin: Ref, made: Made, count: int, static: set[int]
) -> Iterator[tuple[str, list[Step]]]:
    reached = [u.call for u in mapped.uses(origin).calls if guards.feasible(u.fact, u.call.site)]
    if (room := _room(made)) and count > room[0]:
        steps = [Step(room[1], "the function"), *(Step(c.site, "the call") for c in reached[:1])]
        yield f"the function takes {room[0]} arguments", steps
    for call in (call for call in reached if not call.more_args):
        given = len(call.args)
        # JAX lets trailing static arguments go without an entry, and then ignores a surplus.
        if not static.issuperset(range(count, given)) or (count > given and not static):
            yield f"a call passes {given} arguments by position", [Step(call.site, "the call")]


def _room(made: Made) -> tuple[int, Ref] | None:
    """How many positional arguments the function takes, and its definition."""
    function = mapped.function_of(made)
    targets = list(calls.resolve(function, Call(made.call.site))) if function else []
    if len(targets) != 1 or not isinstance(targets[0].callee.value, Function):
        return None
    frame = calls.frame_for(targets[0])
    if not frame or any(p.star == "*" for p in frame.scope.parameters.values()):
        return None
    if frame.scope.decorators - naming.PLAIN_DECORATORS - {"partial", "pmap", "jit"}:
        return None  # it may change the signature
    return len(parameters.positional(frame)) - len(targets[0].call.args), frame.definition
