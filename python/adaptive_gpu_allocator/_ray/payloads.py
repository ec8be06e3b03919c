"""Pickles what goes to and from a job.

Ray's handles are listed beside the pickled data, not inside it, because they work only in a worker.
"""

import functools
import io
import pickle
import traceback
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import ray
from ray import cloudpickle
from ray.actor import ActorClass, ActorHandle, ActorMethod
from ray.remote_function import RemoteFunction
from ray.runtime_context import RuntimeContext

from . import trials


class Handle:
    """The base of AGA's own classes that are treated like Ray's handles."""


_HANDLES = (
    Handle,
    ray.ObjectRef,
    ray.ObjectRefGenerator,
    ActorClass,
    ActorHandle,
    ActorMethod,
    RemoteFunction,
    RuntimeContext,
)


# False in a job. A job has only proxies for handles, and pickles its own remote functions whole.
is_in_worker = True


class Payload(NamedTuple):
    data: bytes
    handles: Sequence[Any]


@functools.lru_cache(1024)
def _is_handle(kind: type) -> bool:
    if not is_in_worker:
        return issubclass(kind, Handle)
    # What `.options()` returns has a class with no public name.
    is_rays = str(kind.__module__).startswith("ray.")
    return issubclass(kind, _HANDLES) or (is_rays and hasattr(kind, "remote"))


_Pickler: Any = cloudpickle.Pickler  # which has no annotations


class _Packer(_Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.handles: list[Any] = []

    def persistent_id(self, value: Any) -> int | None:
        if not _is_handle(type(value)):  # type: ignore[arg-type]
            return None
        self.handles.append(value)
        return len(self.handles) - 1

    def reducer_override(self, value: Any) -> Any:
        # A function that refers to its own wrapper would otherwise be pickled without end.
        if type(value) is Pickled and value.payload is None:
            return Pickled, (None,), {"content": value.content}
        if type(value) is ModuleType and value.__name__ in trials.DEFERRED:
            return trials.Tune, ()
        return super().reducer_override(value)


class _Unpacker(pickle.Unpickler):
    def __init__(self, payload: Payload) -> None:
        super().__init__(io.BytesIO(payload.data))
        self._handles = payload.handles

    def persistent_load(self, index: int) -> Any:
        return self._handles[index]


class _HostUnpacker(_Unpacker):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch.storage":
            from .._pytorch import internals  # only now, since it imports PyTorch

            if name == internals.LOAD_STORAGE.name:
                return _load_storage_on_cpu
        return super().find_class(module, name)


def _load_storage_on_cpu(data: bytes) -> Any:
    import torch

    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=False)


def pack(value: Any) -> Payload:
    file = io.BytesIO()
    packer = _Packer(file)
    packer.dump(value)
    return Payload(file.getvalue(), packer.handles)


def unpack(payload: Payload) -> Any:
    return _Unpacker(payload).load()


def unpack_on_host(payload: Payload) -> Any:
    """PyTorch's tensors arrive on the CPU, since the receiver has no right to a GPU."""
    return _HostUnpacker(payload).load()


class Pickled:
    """The user's function or class, which stays pickled on its way through a worker.

    The worker therefore never imports PyTorch for it. Like Ray, this class pickles as late as it
    can, so that the function's globals have been defined by then.
    """

    def __init__(self, content: Any) -> None:
        self.content = content
        self.payload: Payload | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Pickled, (None,), {"payload": self.payload or pack(self.content)}

    def open(self) -> Any:
        return unpack(self.payload) if self.payload else self.content


class OriginalError(Exception):
    """Carries the traceback, which does not survive pickling."""


class Failure:
    """An exception that has come from the other side."""

    def __init__(self, error: BaseException) -> None:
        self._summary = f"{type(error).__name__}: {error}"
        self._traceback = "".join(traceback.format_exception(error)).rstrip()
        try:
            self._payload = pack(error)
        except Exception:
            self._payload = pack(RuntimeError(self._summary))

    def rebuild(self, opener: Callable[[Payload], Any]) -> BaseException:
        try:
            error: BaseException = opener(self._payload)
        except Exception:
            error = RuntimeError(self._summary)
        error.__cause__ = OriginalError(f"\n{self._traceback}")
        return error
