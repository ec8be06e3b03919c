"""Replaces methods and properties of PyTorch's streams and events with ones that know the job."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ..._pytorch.patching import Function, Patches
from ..core import threads
from ..job.job import Job


class Members(NamedTuple):
    """Each function takes the job and the object first."""

    methods: Mapping[str, Function]
    properties: Mapping[str, Function]

    def install(self, patches: Patches, job: Job, owner: type) -> None:
        """Leaves out those that the class lacks in this version of PyTorch."""
        for name, function in {**self.methods, **self.properties}.items():
            if hasattr(owner, name):
                method = _as_method(job, function)
                patches.set(owner, name, property(method) if name in self.properties else method)


def _as_method(job: Job, function: Function) -> Function:
    def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        with threads.calling():
            return function(job, self, *args, **kwargs)

    return method


class _Substitute(type):
    """The metaclass of a class that replaces its base in `torch`. The base's instances still pass
    isinstance()."""

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        (base,) = cls.__bases__ if "_replaces_base" in vars(cls) else (cls,)
        return type.__subclasscheck__(base, subclass)


def substitute(patches: Patches, base: type, new: Function) -> type:
    """Replaces a C type such as torch.Stream, whose constructor cannot be patched."""
    namespace = {"__module__": "torch", "__new__": staticmethod(new), "_replaces_base": True}
    metaclass = type(_Substitute.__name__, (_Substitute, type(base)), {})
    replacement: type = metaclass(base.__name__, (base,), namespace)
    patches.set(torch, base.__name__, replacement)
    return replacement


def is_cuda(device: Any) -> bool:
    """No device means the current accelerator."""
    return device is None or torch.device(device).type == "cuda"
