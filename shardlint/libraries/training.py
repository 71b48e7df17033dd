"""The calls that show a run to have come as far as training: gradients, or a trainer's loop."""

from __future__ import annotations

from dataclasses import dataclass

from shardlint.analysis.events import Event
from shardlint.analysis.run import Run
from shardlint.analysis.values import Call
from shardlint.libraries.registry import table

_WITH_BACKWARD = (
    "",
    "array",
    "accelerate.Accelerator",
    "lightning.Fabric",
    "deepspeed.DeepSpeedEngine",
)
_DIFFERENTIATORS = (
    *("jax.grad", "jax.value_and_grad", "flax.nnx.grad", "flax.nnx.value_and_grad"),
    *("equinox.filter_grad", "equinox.filter_value_and_grad"),
)
_LOOPS = (
    *(
        "transformers.Trainer.train",
        "lightning.Trainer.fit",
        "deepspeed.DeepSpeedEngine.train_batch",
    ),
    "lightning.LightningModule.manual_backward",
)
_UPDATES = ("optax.apply_updates", "equinox.apply_updates", "array.apply_gradients")

LOOP_METHODS = ("fit", "train")


@dataclass(slots=True, eq=False)
class Stepped(Event):
    """A training step."""


@table.observer(*(f"{kind}.backward" for kind in _WITH_BACKWARD), "torch.autograd.backward")
@table.observer(*(f"{name}.__call__" for name in _DIFFERENTIATORS), *_LOOPS, *_UPDATES)
def stepped(run: Run, call: Call) -> None:
    run.record(Stepped(call.site))
