from __future__ import annotations

from collections.abc import Iterator

from shardlint.backward import gradients, mapped
from shardlint.backward.models import naming
from shardlint.backward.refs import Ref, Step
from shardlint.backward.rule import Report, Rule


class UnsyncedGradients(Rule):
    """Under `pmap`, each device's gradients reach the update without being averaged.

    ## What it finds
    A pmapped function in which the result of `jax.grad` or `jax.value_and_grad` is applied to the
    parameters with no collective on the way. It is silent on any collective of the gradients, the
    loss inside the differentiated function or the new parameters; on ensembles, whose parameters
    are shown to differ between devices; on a function that makes its own optimiser state; and on
    `jit`.

    ## Why it matters
    Nothing fails. The replicas drift apart, each trains on its own share of the data, and the
    checkpoint holds the first one.

    ## Example
    ```python
    @functools.partial(jax.pmap, axis_name="batch")
    def step(state, batch):
        grads = jax.grad(loss)(state.params, batch)
        return state.apply_gradients(grads=grads)
    ```

    ## Remedy
    Put `grads = jax.lax.pmean(grads, "batch")` before the update.
    """

    code = "SHL305"
    name = "unsynced-gradients"
    origins = (naming.PMAP,)

    def check(self, origin: Ref) -> Iterator[Report]:
        for made in mapped.made_at(origin):
            sites = [site for frame in gradients.frames_under(made) for site in frame.calls]
            updates: dict[Ref, list[Ref]] = {}
            for site in () if gradients.starts_afresh(sites) else sites:
                if gradient := gradients.applied_at(site):
                    updates.setdefault(gradient, []).append(site)
            for gradient, steps in updates.items():
                if any(gradients.is_synchronised(step, sites) for step in steps):
                    continue
                if not any(map(gradients.differs_by_device, mapped.uses(origin).calls)):
                    trail = [
                        Step(origin, "each device runs the function on its own data"),
                        Step(gradient, "the gradients of one device"),
                        Step(steps[0], "applied here"),
                    ]
                    message = (
                        "each device applies its own gradients; average them with jax.lax.pmean"
                    )
                    yield Report(steps[0], message, trail)
