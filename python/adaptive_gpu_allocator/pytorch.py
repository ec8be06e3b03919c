"""The explicit PyTorch API: the program marks the sections in which it wants a GPU."""

import contextlib
import copy
import math
import numbers
from collections.abc import Iterator, MutableMapping
from typing import Any, TypeVar, cast

import torch

from . import _variables
from ._automatic import activation
from ._pytorch import internals, placement, tracked
from ._pytorch.device import CPU, Device, means_gpu
from ._pytorch.job import Job
from .adaptive_gpu_allocator import ReleasePolicy

__all__ = ["PyTorchAdaptiveGPUAllocator"]

_Data = TypeVar("_Data")
_Self = TypeVar("_Self", bound="PyTorchAdaptiveGPUAllocator")

internals.check_for_explicit_api()
activation.retire()
# Made on import, because a program may ask for "cuda" before it makes an allocator.
_job = Job()


class PyTorchAdaptiveGPUAllocator:
    """Keeps models, optimizers and schedulers on whichever device the job has.

    `device` is "any" (a free GPU, else the CPU), "gpu" or "cuda" (wait for one), or "cpu".
    AGA_REQUEST_DEVICE overrides it, and it overrides a section's; "any" overrides nothing.
    """

    def __init__(
        self,
        model: torch.nn.Module | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        scheduler: Any = None,
        device: str | torch.device = "any",
    ) -> None:
        self.models = [] if model is None else [model]
        self.optimizers = [] if optimizer is None else [optimizer]
        self.schedulers = [] if scheduler is None else [scheduler]
        self.on_device = False
        self._request = _first_stated(
            _variables.requested_device(), _variables.parse_request(device)
        )
        self._check_lists()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.finalize()

    def on_device_begin(
        self, device: str | torch.device = "any", memory_usage_hint: float | None = None
    ) -> None:
        """Begins a section: gets a device, and moves there.

        A hint, in bytes, asks for a share of a GPU instead of a whole one.
        """
        if self.on_device:
            raise RuntimeError("a section is open already; call on_device_end() first")
        request = _first_stated(self._request, _variables.parse_request(device))
        self._check_lists()
        _job.begin(self, request, _parse_hint(memory_usage_hint))
        self.on_device = True

    def on_device_end(
        self, no_release: bool = False, release_policy: ReleasePolicy = ReleasePolicy.RELEASE
    ) -> None:
        """Ends the section, moves to the CPU and gives the GPU back, unless told to keep it."""
        if not self.on_device:
            raise RuntimeError("no section is open; call on_device_begin() first")
        keep_gpu = _keeps_gpu(no_release, release_policy)
        self.on_device = False
        _job.end(self, keep_gpu)

    @contextlib.contextmanager
    def section(
        self,
        device: str | torch.device = "any",
        memory_usage_hint: float | None = None,
        no_release: bool = False,
    ) -> Iterator[Device]:
        """on_device_begin() and on_device_end() around a block. Yields get_device()."""
        self.on_device_begin(device, memory_usage_hint)
        try:
            yield self.get_device()
        finally:
            if self.on_device:
                self.on_device_end(no_release)

    def finalize(self) -> None:
        """Ends any open section, and gives back the GPU or the place in the queue."""
        self.on_device = False
        _job.finalize(self)

    def get_device(self) -> Device:
        """A string such as "cuda:0" that also serves as a torch.device."""
        return CPU if self._request == "cpu" else _job.device_of(self)

    def get_device_label(self) -> str:
        """The current device as people know it: "CPU", or a GPU's UUID."""
        return _job.gpu_uuid if self.get_device().type == "cuda" else "CPU"

    def move_tensor_to_device(self, tensor_data: _Data) -> _Data:
        """Returns a tensor, or lists, tuples and dicts of them, on the current device."""
        return cast("_Data", _send(tensor_data, self.get_device()))

    def _move_models_to_device(self, device: Device) -> None:
        """Called for every move, in either direction. Subclasses may override it."""
        target = (_job.gpu or CPU) if means_gpu(device) else device
        placement.move_models(self.models, torch.device(target))

    def _check_lists(self) -> None:
        _check_types("models", self.models, torch.nn.Module)
        _check_types("optimizers", self.optimizers, torch.optim.Optimizer)


def _check_types(name: str, items: list[Any], kind: type) -> None:
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(
                f"a {type(item).__name__} is not a torch {kind.__name__}; "
                f"append each {kind.__name__} to the allocator's .{name}"
            )


def _first_stated(*requests: _variables.Request) -> _variables.Request:
    return next((request for request in requests if request != "any"), "any")


def _parse_hint(hint: object) -> int | None:
    if hint is None:
        return None
    if not (isinstance(hint, numbers.Real) and 0 <= float(hint) < math.inf):
        raise ValueError(f"memory_usage_hint is {hint!r}; give a number of bytes, like 4 << 30")
    return math.ceil(float(hint))


def _keeps_gpu(no_release: object, policy: object) -> bool:
    if not isinstance(policy, ReleasePolicy):
        raise TypeError(f"release_policy is {policy!r}; give a member of ReleasePolicy")
    if isinstance(no_release, ReleasePolicy):  # passed by position
        return no_release is ReleasePolicy.NO_RELEASE
    return bool(no_release) or policy is ReleasePolicy.NO_RELEASE


def _send(data: Any, device: Device) -> Any:
    if isinstance(data, torch.Tensor):
        return tracked.finish_transfer(data.to(device), data, is_tracked=means_gpu(device))
    if isinstance(data, torch.nn.utils.rnn.PackedSequence):  # its batch sizes stay on the CPU
        return cast("Any", data).to(device)
    if isinstance(data, MutableMapping):
        sent = copy.copy(data)
        sent.update({key: _send(value, device) for key, value in data.items()})
        return sent
    if isinstance(data, (list, tuple)):
        items = [_send(item, device) for item in data]
        return type(data)(*items) if hasattr(data, "_fields") else type(data)(items)
    return data
