"""PyTorch's C++ extensions, whose calls no mode sees.

Such code may have kernels for only one device, keep a tensor where no move finds it, or make an
untagged tensor. So the first call that gives it a GPU tensor makes the job wait, and stay.
"""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from torch.compiler import is_dynamo_compiling

from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from ..core import threads
from ..job.job import Job
from ..ops import offload
from . import exports, libraries

# The types that C, pybind11, nanobind and Cython give functions and methods. Most cannot be
# imported.
_FUNCTIONS = ("builtin_function_or_method", "nb_func", "cython_function_or_method")
_METHODS = ("method_descriptor", "instancemethod", "nb_method", "cython_function_or_method")
_CUSTOM_CLASSES = "__torch__.torch.classes."


class Extensions:
    def __init__(self, patches: Patches, job: Job) -> None:
        self._patches, self._job = patches, job
        self._ops: dict[str, Path] = {}  # the library that defined each
        self._watches_classes = False

    @contextlib.contextmanager
    def loading(self, path: Path) -> Iterator[None]:
        """Notes the ops and the `torch.classes` that a library defines meanwhile."""
        if libraries.kind_of(path) is not libraries.Kind.EXTENSION:
            yield
            return
        before = _op_names()
        yield
        if names := _op_names() - before:
            self._watch_ops(names, path)
        self._watch_custom_classes()

    def watch_module(self, module: ModuleType, path: Path) -> None:
        if libraries.kind_of(path) is not libraries.Kind.EXTENSION:
            return
        for name, value in list(vars(module).items()):
            if type(value).__name__ in _FUNCTIONS:
                self._patches.set(module, name, _Unbound(self._guard(value, path)))
            elif isinstance(value, type) and value.__module__ == module.__name__:
                self._watch_class(value, path)
            elif isinstance(value, ModuleType) and value.__name__ == f"{module.__name__}.{name}":
                self.watch_module(value, path)

    def _watch_class(self, owner: type, path: Path) -> None:
        if hasattr(owner, "__members__"):  # an enumeration
            return
        for name, value in list(vars(owner).items()):
            if type(value).__name__ in _METHODS and not name.startswith("_pybind11"):
                method = _named(name, getattr(owner, name))
                self._patches.set(owner, name, self._guard(method, path))
            elif isinstance(value, staticmethod) or type(value).__name__ == "nb_func":
                self._patches.set(owner, name, _Unbound(self._guard(getattr(owner, name), path)))
            elif type(value) is property and value.fset:
                self._patches.set(owner, name, value.setter(self._guard(value.fset, path)))
            elif isinstance(value, type) and value.__qualname__ == f"{owner.__qualname__}.{name}":
                self._watch_class(value, path)

    def _guard(self, original: Function, path: Path) -> Function:
        @functools.wraps(original)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            return _call(self._job, path, original, *args, **kwargs)

        return guarded

    def _watch_ops(self, names: set[str], path: Path) -> None:
        if not self._ops:
            for kind in (internals.OpOverloadPacket, internals.OpOverload):
                self._patches.wrap(kind, "__call__", self._call_op)
        self._ops.update(dict.fromkeys(names, path))

    def _call_op(self, original: Function, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        if path := self._ops.get(internals.qualified_name_of(getattr(op, "overloadpacket", op))):
            return _call(self._job, path, original, op, *args, **kwargs)
        return original(op, *args, **kwargs)

    def _watch_custom_classes(self) -> None:
        if not self._watches_classes:
            self._watches_classes = True
            self._patches.wrap(internals.ScriptClass, "__call__", _call, self._job, None)
            self._patches.wrap(internals.ScriptMethod, "__call__", self._call_method)
            self._patches.wrap(internals.ScriptObject, "__setattr__", _call, self._job, None)

    def _call_method(self, original: Function, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Checks the class, since TorchScript's methods have the same type as an extension's."""
        if str(method.schema.arguments[0].type).startswith(_CUSTOM_CLASSES):
            return _call(self._job, None, original, method, *args, **kwargs)
        return original(method, *args, **kwargs)


class _Unbound:
    """Like a function written in C, it takes no `self` when it is a class's attribute."""

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def _named(name: str, method: Function) -> Function:
    """pybind11 sends a virtual call back to Python, unless the caller has the method's name."""

    def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return method(self, *args, **kwargs)

    call.__code__ = call.__code__.replace(co_name=name)
    return functools.update_wrapper(call, method)


def _op_names() -> set[str]:
    return {name.partition(".")[0] for name in internals.all_op_names()}


def _call(job: Job, path: Path | None, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if is_dynamo_compiling() or (job.gpu and job.must_stay and job.has_own_kernels):
        return original(*args, **kwargs)
    if exports.any_means_gpu(job, (args, kwargs)):
        name = f"the extension {path.name}" if path else "one of torch.classes"
        job.demand(f"it gives a GPU tensor to {name}")
    if job.borrowed is None:
        return original(*args, **kwargs)
    with threads.calling():
        return offload.call(job, original, args, kwargs)
