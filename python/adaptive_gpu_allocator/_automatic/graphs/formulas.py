"""Computes an old node's gradients, wherever its saved tensors have moved to since."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction, FunctionCtx

from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from . import saved
from .hooks import Gradients, NodeHooks

_CPU = torch.device("cpu")
_Result = TypeVar("_Result")
_MATERIALIZES = "_aga_materializes_grads"


def install(patches: Patches) -> None:
    patches.wrap(FunctionCtx, "set_materialize_grads", _set_materialize_grads)


def _set_materialize_grads(original: Function, context: FunctionCtx, value: bool) -> None:
    """Remembers the setting, because PyTorch has no way to read it back."""
    original(context, value)
    if isinstance(context, BackwardCFunction):
        setattr(context, _MATERIALIZES, value)


class Placement(Protocol):
    """What this package needs of the job."""

    gpu: torch.device | None
    has_gpus: bool

    @property
    def granted(self) -> torch.device | None: ...

    def demand(self, reason: str, own_kernels: bool = True) -> None: ...


class Formula:
    """An original node, with its hooks and saved tensors. Each new proxy takes it over."""

    def __init__(self, node: Any, was_on_gpu: bool) -> None:
        """A formula without a node passes its gradient on unchanged."""
        self.name: str = type(node).__name__ if node else "AliasBackward0"
        self.node = node
        self.is_custom = isinstance(node, BackwardCFunction)
        self.wants_zeros = self.is_custom and getattr(node, _MATERIALIZES, True)
        self.was_on_gpu = was_on_gpu
        self.hooks = NodeHooks()
        self.saved: list[Tensor] = []
        self.owner: object = None  # keeps a custom Function's C++ node alive
        self.failure: str | None = None  # the error that backward() raises here

    def set_failed(self, failure: str) -> None:
        self.failure, self.node, self.owner, self.saved = failure, None, None, []

    def compute(self, job: Placement, gradients: Gradients) -> Gradients:
        """Returns one gradient for each edge, on any device."""
        if self.failure:
            raise RuntimeError(self.failure)
        if self.node is None:
            return gradients
        if self.is_custom:
            return _call_custom(self.node, gradients)
        if saved.has_seen_hooks():
            saved.unpack_again(self.node)
        # What a CPU kernel saves for its derivative may not suit the GPU's.
        if not (self.was_on_gpu and job.gpu):
            try:
                return self._call(_CPU, gradients)
            except RuntimeError as error:
                if not (job.has_gpus and "backend" in str(error)):
                    raise
            job.demand(f"{self.name} does not run on the CPU", own_kernels=False)
        assert job.granted
        return self._call(job.granted, gradients)

    def _call(self, device: torch.device, gradients: Gradients) -> Gradients:
        makes_graph = torch.is_grad_enabled()

        def call() -> Any:
            with torch.set_grad_enabled(makes_graph), saved.unpacking_on(device):
                sent = internals.tree_map_only(Tensor, saved.fetch, gradients)
                with _OnOneDevice(device):
                    return self.node(*sent)

        # A node computes only the gradients that the running backward() wants from it, and the
        # program's backward() wants none from an old node. So run it in a new backward().
        with internals.DisableTorchFunction():
            results = in_own_backward(call)
        return results if isinstance(results, tuple) else (results,)


def _call_custom(node: Any, gradients: Gradients) -> Gradients:
    """A custom backward() returns a value for each argument, but only tensors have an edge."""
    results = node.apply(*gradients)
    results = results if isinstance(results, tuple) else (results,)
    needed = iter(
        each for each, wanted in zip(results, node.needs_input_grad, strict=False) if wanted
    )
    return tuple(next(needed) if target else None for target, _ in node.next_functions)


def in_own_backward(call: Callable[[], _Result]) -> _Result:
    results: list[_Result] = []
    with internals.DisableTorchFunction():
        leaf = torch.zeros((), requires_grad=True, device=_CPU)
        leaf.register_hook(lambda _: results.append(call()))
        gradient = torch.zeros_like(leaf)
    internals.run_backward(
        (leaf,), (gradient,), False, False, (), allow_unreachable=True, accumulate_grad=True
    )
    return results.pop()


# By default PyTorch hides a dispatch mode from the compiler, and imports the compiler to do so.
_NOT_HIDDEN = {internals.SHOULD_SKIP_DYNAMO.name: classmethod(lambda cls: False)}
_DispatchMode: Any = type("DispatchMode", (internals.TorchDispatchMode,), _NOT_HIDDEN)


class _OnOneDevice(_DispatchMode):  # type: ignore[misc]
    """Overrides the devices that a node has noted, and those of its operands."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def __enter__(self) -> None:
        internals.push_dispatch_mode(self)  # the base's __enter__() would make the job wait

    def __exit__(self, *_: object) -> None:
        internals.pop_dispatch_mode()

    def __torch_dispatch__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = internals.tree_map_only(Tensor, saved.fetch, (args, kwargs or {}))
        if kwargs.get("device"):
            kwargs["device"] = self._device
        return func(*args, **kwargs)
