"""What changes inside each process of a preflight: the guards, and the stand-ins for a cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shardlint.runtime.records.rehearsal import Rehearsal
from shardlint.runtime.rehearsing import cuda, files, gfile, native, network, starting, trackers
from shardlint.runtime.rehearsing.overlay import Overlay

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch


def install(watch: Watch, rehearsal: Rehearsal) -> None:
    view = Overlay(rehearsal.files, [rehearsal.scratch, watch.plan.parts])
    files.install(watch.patches, view)
    native.install(watch.patches, view)
    gfile.install(watch.patches, view, rehearsal)
    trackers.install(watch, rehearsal)
    if not rehearsal.network:
        network.install(watch, rehearsal)
    if rehearsal.style != "joined":
        starting.install(watch, rehearsal)
    if rehearsal.simulated and rehearsal.style != "hosts":
        cuda.install(watch, rehearsal)
