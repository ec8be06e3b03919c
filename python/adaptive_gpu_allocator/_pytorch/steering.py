"""Sends tensors that are asked for on "cuda" to the granted GPU, or else to the CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from . import internals, tracked
from .device import STAND_IN, Device, means_gpu
from .patching import Function

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
_MAY_NOT_COPY = (torch.as_tensor, torch.asarray)


class Steering(TorchFunctionMode):
    """Sees every call of PyTorch in the thread that entered it."""

    gpu: Device | None = None

    def __torch_function__(
        self, func: Function, types: object, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_dynamo_compiling():
            return self._trace(func, args, kwargs)
        if func in _TRANSFERS:
            return _TRANSFERS[func](self, *args, **kwargs)
        if kwargs or internals.default_device() is not None:
            kwargs = self._complete(func, kwargs)
            if kwargs.get("device") is not None:
                return self._create(func, args, kwargs)
        result = func(*args, **kwargs)
        if self.gpu is None:
            tracked.inherit(result, (*args, *kwargs.values()))
        return result

    def _trace(self, func: Function, args: Arguments, kwargs: Keywords) -> Any:
        """torch.compile() traces this version, because it could not trace the tracking."""
        if func is Tensor.cuda:
            return args[0].to(self._steer("cuda"))
        if func is Tensor.to and len(args) > 1:
            args = (args[0], self._steer(args[1]), *args[2:])
        if "device" in kwargs:
            kwargs = {**kwargs, "device": self._steer(kwargs["device"])}
        return func(*args, **kwargs)

    def _complete(self, func: Function, kwargs: Keywords) -> Keywords:
        # The mode behind torch.set_default_device() runs after this one.
        if kwargs.get("device") is None and func in internals.device_constructors():
            kwargs = {**kwargs, "device": internals.default_device()}
        if kwargs.get("pin_memory") and self.gpu is None:
            kwargs = {**kwargs, "pin_memory": False}
        return kwargs

    def _steer(self, device: object) -> object:
        return str(self.gpu or "cpu") if means_gpu(device) else device

    def _create(self, func: Function, args: Arguments, kwargs: Keywords) -> Any:
        result = func(*args, **{**kwargs, "device": self._steer(kwargs["device"])})
        if isinstance(result, Tensor) and means_gpu(kwargs["device"]):
            if func in _MAY_NOT_COPY and self.gpu is None and not tracked.includes(result):
                result = result.clone()
            tracked.add(result)
        return result

    def _to(self, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        target = args[0] if args else kwargs.get("device")
        if args:
            args = (self._steer(target), *args[1:])
        elif target is not None:
            kwargs["device"] = self._steer(target)
        if isinstance(target, Tensor):
            is_tracked = target.is_cuda or tracked.includes(target)
        elif isinstance(target, (str, int, torch.device)):
            is_tracked = means_gpu(target)
        else:
            is_tracked = tracked.includes(tensor)
        return tracked.finish_transfer(tensor.to(*args, **kwargs), tensor, is_tracked)

    def _cuda(
        self, tensor: Tensor, device: object = None, non_blocking: bool = False, **kwargs: Any
    ) -> Tensor:
        return self._to(tensor, "cuda", non_blocking=non_blocking, **kwargs)

    def _cpu(self, tensor: Tensor, **kwargs: Any) -> Tensor:
        return self._to(tensor, "cpu", **kwargs)

    def _set_data(self, tensor: Tensor, value: Tensor) -> None:
        """This is how Module.to() moves a parameter."""
        tensor.data = value
        (tracked.add if tracked.includes(value) else tracked.discard)(tensor)

    def _parse_module_to(self, *args: Any, **kwargs: Any) -> Any:
        """Module.to() passes on the device that this returns, so it must still mean the GPU."""
        device, *rest = internals.parse_module_to(*args, **kwargs)
        stands_in = any(value is STAND_IN for value in (*args, *kwargs.values()))
        return (torch.device("cuda") if stands_in else device, *rest)


_TRANSFERS: dict[Function, Function] = {
    Tensor.to: Steering._to,
    Tensor.cuda: Steering._cuda,
    Tensor.cpu: Steering._cpu,
    _SET_DATA: Steering._set_data,
    internals.parse_module_to: Steering._parse_module_to,
}
