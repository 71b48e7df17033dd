"""Notes the devices that the program starts. It never starts any itself."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shardlint.runtime.probes.spying import Spy
from shardlint.runtime.records import ranks

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch

KIND = "backend"
CLAIM = "claim"
"""The kind of record that says which simulated GPU holds a rank's model."""


@dataclass(frozen=True)
class Backend:
    library: str
    platform: str
    device_kind: str
    device_count: int
    local_device_count: int


class Backends:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self.jax: Backend | None = None

    def install(self) -> None:
        self._watch.patches.on_import("jax._src.xla_bridge", self._join_jax)
        self._watch.patches.on_import("torch.cuda", self._join_cuda)

    def counts(self) -> list[int]:
        """The numbers that a batch may be split by in this process, the likeliest first."""
        devices = (self.jax.local_device_count, self.jax.device_count) if self.jax else ()
        return [count for count in (*devices, ranks.world_size(), self._gpus()) if count]

    def settle(self) -> None:
        """Covers what was started before the watch was."""
        self._note_cuda()

    def _join_jax(self, bridge: Any) -> None:
        lookup = getattr(bridge, "_get_backend_uncached", None)

        def note(*_: object) -> None:
            if lookup and bridge.backends_are_initialized():
                client = lookup(None)
                kind = client.local_devices()[0].device_kind
                counts = client.device_count(), client.local_device_count()
                self.jax = Backend("jax", client.platform, kind, *counts)
                self._note(self.jax)

        self._watch.patches.wrap(bridge, "_get_backend_uncached", Spy(after=note))
        note()

    def _join_cuda(self, cuda: Any) -> None:
        self._watch.patches.wrap(cuda, "_lazy_init", Spy(after=lambda *_: self._note_cuda()))

    def _gpus(self) -> int:
        cuda: Any = sys.modules.get("torch.cuda")
        started = getattr(cuda, "is_initialized", bool)()
        return int(cuda.device_count()) if started else 0

    def _note_cuda(self) -> None:
        # Asking for the name calls _lazy_init, and so comes back here.
        if (count := self._gpus()) and self._watch.is_new(KIND, "torch"):
            name = sys.modules["torch.cuda"].get_device_name()
            self._note(Backend("torch", "gpu", name, count, count))

    def _note(self, backend: Backend) -> None:
        if self._watch.is_new(backend):
            self._watch.journal.append(KIND, vars(backend))
