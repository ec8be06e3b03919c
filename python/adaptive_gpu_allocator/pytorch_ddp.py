"""The explicit PyTorch API for DistributedDataParallel, with one process for each GPU."""

import functools
import gc
from collections.abc import Iterator
from typing import Any, cast

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from . import _ranks
from ._pytorch import internals, sources
from .pytorch import PyTorchAdaptiveGPUAllocator

__all__ = ["PyTorchDDPAdaptiveGPUAllocator"]


class PyTorchDDPAdaptiveGPUAllocator(PyTorchAdaptiveGPUAllocator):
    """Puts each rank on its own GPU, of those that `agarun --gpus N` holds for the job.

    `world_size` and `rank` are local to the node, and default to torchrun's.
    """

    def __init__(
        self,
        model: torch.nn.Module | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        scheduler: Any = None,
        device: str | torch.device = "any",
        world_size: int | None = None,
        rank: int | None = None,
    ) -> None:
        super().__init__(model, optimizer, scheduler, device)
        self.world_size = _local_world_size() if world_size is None else world_size
        self.rank = _local_rank() if rank is None else rank
        if not 0 <= self.rank < self.world_size:
            raise ValueError(
                f"there is no rank {self.rank} in a world_size of {self.world_size}; "
                "give both as they are on this node"
            )
        self._uses_gpus = self._request != "cpu" and torch.cuda.is_available()
        if self._uses_gpus:
            _require_own_gpus(self.world_size)
        self._select_gpu()  # now, because NCCL's collectives use the current GPU

    def on_device_begin(
        self, device: str | torch.device = "any", memory_usage_hint: float | None = None
    ) -> None:
        """Begins a section on this rank's GPU. Wrappers of the models go on working there."""
        self._select_gpu()
        origins = {parameter: parameter.device for parameter in self._parameters()}
        super().on_device_begin(device, memory_usage_hint)
        moved = {parameter for parameter, origin in origins.items() if parameter.device != origin}
        for wrapper in _wrappers_of(moved):
            _rebuild(wrapper)

    def _select_gpu(self) -> None:
        if self._uses_gpus:
            torch.cuda.set_device(self.rank)

    def _parameters(self) -> Iterator[torch.nn.Parameter]:
        for model in self.models:
            yield from model.parameters()


def _local_world_size() -> int:
    return _ranks.local_count(dist.get_world_size() if dist.is_initialized() else 1)


def _local_rank() -> int:
    return _ranks.local_rank(dist.get_rank() if dist.is_initialized() else 0)


@functools.cache
def _owns_visible_gpus() -> bool:
    return isinstance(sources.choose(), sources.Unscheduled)


def _require_own_gpus(ranks: int) -> None:
    """Every rank reaches the same result, so no rank is left waiting for another."""
    remedy = _ranks.remedy(ranks)
    if not _owns_visible_gpus():
        raise RuntimeError(f"the ranks need GPUs that are held for them; {remedy}")
    if (gpus := torch.cuda.device_count()) < ranks:
        raise RuntimeError(f"{ranks} ranks need a GPU each, and the job has {gpus}; {remedy}")


def _wrappers_of(parameters: set[torch.nn.Parameter]) -> list[DistributedDataParallel]:
    """Searches the heap, since a module has no reference to its wrapper."""
    if not parameters:
        return []
    return [
        each
        for each in gc.get_objects()
        if issubclass(type(each), DistributedDataParallel)
        and hasattr(each, "reducer")
        and not parameters.isdisjoint(each.parameters())
    ]


def _rebuild(wrapper: Any) -> None:
    """A move cuts the wrapper's hooks on the gradients, and the ranks would silently diverge."""
    device = next(wrapper.module.parameters()).device
    wrapper.device, wrapper.device_type = device, device.type
    if wrapper.device_ids:
        wrapper.device_ids = None if device.index is None else [device.index]
        wrapper.output_device = device.index
    hooks = getattr(wrapper, internals.DDP_COMM_HOOKS.name)
    # Unpickling is the one way in which a wrapper makes a new reducer and keeps its settings.
    wrapper.__setstate__(
        {
            "process_group": wrapper.process_group,
            internals.DDP_COMM_HOOKS.name: [],
            internals.DDP_HAS_REBUILT_BUCKETS.name: False,
            internals.DDP_HAS_QUEUED_ALLREDUCE.name: False,
        }
    )
    for hook, state in hooks:
        wrapper.register_comm_hook(state, hook)


def _prepare_group(backends: dict[str, str], is_default: bool) -> None:
    if is_default:
        # Programs wrap their model while it is on the CPU, which NCCL alone cannot serve.
        backends.setdefault("cpu", dist.Backend.GLOO)
    if backends.get("cuda", "").startswith("nccl") and torch.cuda.is_available():
        # NCCL may take its GPUs as the group is made, before there is an allocator to object.
        _require_own_gpus(_local_world_size())


def _prepare_every_group() -> None:
    config = cast("Any", dist.distributed_c10d.BackendConfig)
    initialize = config.__init__

    @functools.wraps(initialize)
    def initialize_and_prepare(self: Any, backend: str) -> None:
        initialize(self, backend)
        _prepare_group(self.device_backend_map, is_default=backend == dist.Backend.UNDEFINED)

    config.__init__ = initialize_and_prepare


internals.DDP.check()
_prepare_every_group()
