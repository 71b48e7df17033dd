from __future__ import annotations

from collections.abc import Iterator

from shardlint.analysis.refs import Ref, Step
from shardlint.libraries.jax.transformations import FILTER_PMAP, PMAP, SHARD_MAP, Wrapped
from shardlint.rule import Report, Rule

from . import gradients


class UnsyncedGradients(Rule):
    """Under `pmap`, each device's gradients reach the update without being averaged.

    ## What it finds
    A pmapped function in which the result of `jax.grad` or `jax.value_and_grad` is applied to the
    parameters with no collective on the way. It is silent on any collective of the gradients, the
    loss inside the differentiated function or the new parameters; on gradients that pass through
    code outside the project; on ensembles, whose parameters are shown to differ between devices; on
    a function that makes its own optimiser state; and on `jit`.

    An NNX optimiser's update in place counts too. So does `shard_map` with `check_vma=False` and
    replicated parameters: otherwise it sums their gradients itself.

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
    origins = (Wrapped,)
    near = (PMAP, FILTER_PMAP, SHARD_MAP)

    def check(self, origin: Ref) -> Iterator[Report]:
        session, event = origin.session, origin.event
        assert isinstance(event, Wrapped)
        for gradient, update in gradients.applied_alone(session, event.made, event.context):
            trail = [
                Step(origin, "each device runs the function on its own data"),
                Step(session.at(gradient), "the gradients of one device"),
                Step(session.of(update), "applied here"),
            ]
            message = "each device applies its own gradients; average them with jax.lax.pmean"
            yield Report(session.of(update), message, trail, when=update.when)
