"""Stands in for CUDA and NCCL: tensors stay on the CPU, and gloo carries the collectives.

The program and its frameworks are told of GPUs. torch itself is told the truth, so that it takes
its own CPU paths. A device's index is checked against the host's count, as CUDA would.
"""

from __future__ import annotations

import ctypes
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial, wraps
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from shardlint.runtime.probes import backends, failures
from shardlint.runtime.probes.membership import is_own, module_of
from shardlint.runtime.probes.process_groups import C10D
from shardlint.runtime.probes.spying import Call, Spy, drop_own_frame, rewriting
from shardlint.runtime.records.rehearsal import Rehearsal
from shardlint.runtime.records.wording import counted

if TYPE_CHECKING:
    from shardlint.runtime.watch import Watch

_NAME, _MEMORY, _CAPABILITY = "CPU standing in for a GPU", 80 << 30, (8, 0)
_DOING_NOTHING = (
    *("synchronize", "init", "ipc_collect", "set_stream", "set_per_process_memory_fraction"),
    *("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached"),
    *("reset_accumulated_memory_stats", "reset_peak_host_memory_stats"),
)
_RANDOM = ("rand", "randn", "randint", "randperm")
_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


def install(watch: Watch, rehearsal: Rehearsal) -> None:
    cuda = _Cuda(watch, rehearsal.per_host)
    for module, action in {
        "torch": cuda.join,
        C10D: cuda.join_c10d,
        "torch.utils._device": cuda.join_default_device,
        "torch.nn.parallel.distributed": cuda.join_ddp,
        "torch.distributed.device_mesh": cuda.join_mesh,
        "torch.distributed.fsdp.fully_sharded_data_parallel": cuda.join_fsdp,
    }.items():
        watch.patches.on_import(module, action)


class _Queue:
    """A stream or an event. On the CPU all work is done by the time that it is queued."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        answers = {"query": True, "elapsed_time": 1.0, "record_event": self}
        return lambda *_, **__: answers.get(name)

    def __enter__(self) -> _Queue:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class _Cuda:
    def __init__(self, watch: Watch, count: int) -> None:
        self._watch, self._wrap, self._count = watch, watch.patches.wrap, count
        self._current = self._last_used = 0
        self._wants_nccl = False
        self._generator: Any = None
        self._torch: Any = None

    def _index(self, device: Any) -> int | None:
        """The GPU that a value names, or None if it names none. Raises if there is no such GPU."""
        if isinstance(device, str) and device.partition(":")[0] == "cuda":
            device = self._torch.device(device)
        if type(device) is self._torch.device and device.type == "cuda":
            device = self._current if device.index is None else device.index
        if type(device) is not int or device < 0:
            return None
        if device >= self._count:
            has = counted(self._count, "device")
            raise RuntimeError(f"CUDA error: invalid device ordinal {device}: this host has {has}")
        return device

    def _on_cpu(self, device: Any) -> Any:
        if (index := self._index(device)) is None:
            return device
        self._last_used = index
        return self._torch.device("cpu")

    def _moving(self, position: int, keyword: str) -> Any:
        def moved(call: Call) -> Call:
            device = call.argument(position, keyword)
            return (
                call
                if device is None
                else call.with_argument(position, keyword, self._on_cpu(device))
            )

        return rewriting(moved)

    def join(self, torch: Any) -> None:
        self._torch = torch
        self._answer_queries(torch)
        self._replace_classes(torch)
        self._map_tensors(torch)
        self._wrap(torch.serialization, "default_restore_location", self._restoring)
        self._wrap(torch._C, "_get_accelerator", lambda _: lambda *_: torch.device("cpu"))

    def _restoring(self, original: Any) -> Any:
        # A checkpoint's own tags name the GPUs of the job that wrote it, so they are not checked.
        return lambda storage, at: original(storage, "cpu" if str(at).startswith("cuda") else at)

    def _answer_queries(self, torch: Any) -> None:
        def select(device: Any) -> None:
            if (index := self._index(device)) is not None:
                self._current = index

        def about(value: object) -> Callable[..., object]:
            return lambda device=None, *_, **__: (self._index(device), value)[1]

        def seed(value: int) -> None:
            # A program may seed the GPU by rank, and the CPU alike on all.
            own = value != torch.initial_seed()
            self._generator = torch.Generator().manual_seed(value) if own else None

        major, minor = _CAPABILITY
        properties = SimpleNamespace(
            name=_NAME, total_memory=_MEMORY, major=major, minor=minor, multi_processor_count=1
        )
        answers: dict[str, Callable[..., object]] = {
            **dict.fromkeys(_DOING_NOTHING, lambda *_, **__: None),
            **dict.fromkeys(("is_available", "is_bf16_supported"), lambda *_, **__: True),
            **dict.fromkeys(("set_device", "set_device_index", "set_device_idx"), select),
            **dict.fromkeys(("current_device", "current_device_index"), lambda: self._current),
            **dict.fromkeys(("current_stream", "default_stream", "stream"), about(_Queue())),
            **dict.fromkeys(("manual_seed", "manual_seed_all"), seed),
            **dict.fromkeys(("mem_get_info", "get_memory_info"), about((_MEMORY, _MEMORY))),
            **dict.fromkeys(("utilization", "temperature", "power_draw"), about(0)),
            "device_count": lambda: self._count,
            "current_accelerator": lambda *_, **__: torch.device("cuda"),
            "get_device_name": about(_NAME),
            "get_device_capability": about(_CAPABILITY),
            "get_device_properties": about(properties),
            "memory_stats": about(defaultdict(int)),
            "memory_summary": about(""),
            "get_rng_state": lambda *_, **__: torch.get_rng_state(),
            "get_rng_state_all": lambda: [torch.get_rng_state()] * self._count,
            **dict.fromkeys(("set_rng_state", "set_rng_state_all"), lambda *_, **__: None),
        }
        accelerator = getattr(torch, "accelerator", None)
        if accelerator:  # a CUDA build names its GPU even if it can see none
            self._wrap(accelerator, "current_accelerator", lambda _: lambda *_, **__: None)
        for module in filter(None, (torch.cuda, accelerator)):
            for name, answer in answers.items():
                self._wrap(module, name, partial(_for_outsiders, answer))
        for name in ("range_push", "range_pop", "mark"):
            self._wrap(torch.cuda.nvtx, name, lambda _: lambda *_, **__: 0)
        self._wrap(torch.distributed, "is_nccl_available", partial(_for_outsiders, lambda: True))

    def _replace_classes(self, torch: Any) -> None:
        put, real, on_cpu = self._watch.patches.set, torch.Generator, self._on_cpu
        for kind in (torch.cuda.Stream, torch.cuda.Event):
            put(kind, "__new__", staticmethod(lambda *_, **__: _Queue()))
        put(torch.cuda.device, "__enter__", lambda context: self._index(context.idx))
        put(torch.cuda.device, "__exit__", lambda *_: False)
        self._wrap(torch.cuda.device, "__init__", rewriting(self._as_index))
        for name in _TYPES:
            put(torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))

        class Kind(type(real)):  # type: ignore[misc]
            def __instancecheck__(cls, instance: object) -> bool:
                return isinstance(instance, real)

            def __call__(cls, device: Any = "cpu") -> Any:
                return real(on_cpu(device))

        put(torch, "Generator", Kind("Generator", (real,), {"__module__": "torch"}))

    def _as_index(self, call: Call) -> Call:
        index = self._index(call.argument(1, "device"))
        return call.with_argument(1, "device", -1 if index is None else index)

    def _map_tensors(self, torch: Any) -> None:
        mapped = self._mapped

        class OnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(
                self, func: Any, _: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                try:
                    func, args, kwargs = mapped(func, args, kwargs or {})
                    return func(*args, **kwargs)
                except BaseException as error:
                    drop_own_frame(error)
                    raise

        def within(original: Any) -> Any:
            @wraps(original)
            def call(*args: Any, **kwargs: Any) -> Any:
                with OnCpu():
                    return original(*args, **kwargs)

            return call

        OnCpu().__enter__()
        # A mode belongs to one thread, and is off inside `backward`, where a forward may run again.
        self._wrap(threading.Thread, "_bootstrap_inner", within)
        self._wrap(torch.autograd, "_engine_run_backward", within)

    def _mapped(
        self, func: Any, args: Any, kwargs: dict[str, Any]
    ) -> tuple[Any, Any, dict[str, Any]]:
        name = getattr(func, "__name__", "")
        if func is self._torch.device:
            return func, ("cuda", *args) if args and type(args[0]) is int else args, kwargs
        if name == "cuda":
            device = Call(args, kwargs).argument(1, "device")
            self._on_cpu("cuda" if device is None else device)
        if name in ("cuda", "pin_memory", "record_stream"):
            return lambda tensor: tensor, args[:1], {}
        if name in ("to", "_parse_to"):
            args = [self._on_cpu(arg) for arg in args]
        elif name == "type" and isinstance(args[-1], str):
            args = [args[0], args[-1].replace(".cuda", "")]
        if (device := kwargs.get("device")) is not None:
            kwargs = {**kwargs, "device": self._on_cpu(device)}
            if name in _RANDOM and self._generator and kwargs["device"] is not device:
                kwargs.setdefault("generator", self._generator)
        return func, args, {**kwargs, "pin_memory": False} if "pin_memory" in kwargs else kwargs

    def join_default_device(self, module: Any) -> None:
        self._wrap(module.DeviceContext, "__init__", self._moving(1, "device"))

    def join_mesh(self, module: Any) -> None:
        def on_cpu(call: Call) -> Call:
            is_cuda = call.argument(1, "device_type") == "cuda"
            return call.with_argument(1, "device_type", "cpu") if is_cuda else call

        self._wrap(module.DeviceMesh, "__init__", rewriting(on_cpu))

    def join_fsdp(self, module: Any) -> None:
        def on_cpu(call: Call) -> Call:
            self._index(call.kwargs.get("device_id"))
            return Call(call.args, {**call.kwargs, "device_id": self._torch.device("cpu")})

        self._wrap(module.FullyShardedDataParallel, "__init__", rewriting(on_cpu))

    def join_ddp(self, module: Any) -> None:
        def on_cpu(call: Call) -> Call:
            for device in call.argument(2, "device_ids") or ():
                self._on_cpu(device)
            if self._wants_nccl and self._watch.job.has_peers:
                stack = list(failures.stack(self._watch.plan))
                self._watch.job.note(backends.CLAIM, {"index": self._last_used, "stack": stack})
            return call.with_argument(2, "device_ids", None).with_argument(3, "output_device", None)

        self._wrap(module.DistributedDataParallel, "__init__", rewriting(on_cpu))

    def join_c10d(self, c10d: Any) -> None:
        def starting(call: Call) -> Call:
            self._wants_nccl = "nccl" in str(call.argument(0, "backend")).lower()
            self._index(call.kwargs.get("device_id"))
            options = {k: v for k, v in call.kwargs.items() if k not in ("device_id", "pg_options")}
            return Call(call.args, options).with_argument(0, "backend", "gloo")

        def making(call: Call) -> Call:
            options = {
                k: v for k, v in call.kwargs.items() if k not in ("device_id", "backend_options")
            }
            return Call(call.args, options).with_argument(3, "backend", "gloo")

        def keep(_: Call, made: tuple[object, object]) -> None:
            # Freeing a group joins gloo's worker while holding the GIL, which can deadlock.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(made[0]))

        self._wrap(c10d, "init_process_group", rewriting(starting))
        self._wrap(c10d, "_new_process_group_helper", rewriting(making))
        self._wrap(c10d, "_new_process_group_helper", Spy(after=keep))


def _for_outsiders(answer: Callable[..., object], original: Any) -> Any:
    @wraps(original)
    def query(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1)
        while caller.f_back and is_own(caller):
            caller = caller.f_back
        is_torch = module_of(caller).partition(".")[0] == "torch"
        return (original if is_torch else answer)(*args, **kwargs)

    return query
