"""One CUDA op, run by the CPU's kernel on aliases of its operands."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import generators, memory

Key = torch._C.DispatchKey
CPU_KEYS = torch._C.DispatchKeySet(Key.CPU)

# A kernel sits below all of these, and so must the ops that it calls.
UPPER_KEYS = functools.reduce(
    torch._C.DispatchKeySet.add,
    (Key.AutogradFunctionality, Key.ADInplaceOrView, Key.AutocastCPU, Key.Python),
    torch._C.DispatchKeySet(Key.PythonTLSSnapshot),
)

# The arguments that real kernels accept on the CPU, whatever their shape.
MAY_BE_ON_CPU = {
    "_ctc_loss": ("input_lengths", "target_lengths"),
    "_ctc_loss_backward": ("input_lengths", "target_lengths"),
    "_index_put_impl_": ("indices",),
    "index": ("indices",),
}

# These take no generator but draw from the device's. Their substitutes take one.
DRAW_IMPLICITLY = {"native_dropout"}


class MixedDevicesError(RuntimeError):
    """Raised where a real kernel raises a plain RuntimeError with this text."""

    def __init__(self, op: str, first: torch.device, second: torch.device) -> None:
        super().__init__(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{first} and {second}! (when checking the arguments of {op})"
        )


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def replace_tensors(value: Any, replace: Callable[[torch.Tensor], Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return replace(value)
    if isinstance(value, (list, tuple)):
        return type(value)([replace_tensors(item, replace) for item in value])
    return value


class Signature:
    """What an op's schema says about how to call it. Arguments are handled by name."""

    def __init__(self, name: str) -> None:
        self.base, _, overload = name.partition(".")
        self.op = getattr(getattr(torch.ops.aten, self.base), overload or "default")
        arguments = self.op._schema.arguments
        self.names = [a.name for a in arguments]
        self.tensors = [a.name for a in arguments if "Tensor" in str(a.type)]
        self.written = [a.name for a in arguments if a.alias_info and a.alias_info.is_write]
        self.outs = [a.name for a in arguments if a.is_out]
        self.draws = "generator" in self.names or self.base in DRAW_IMPLICITLY
        self.takes_numbers = torch._C._should_allow_numbers_as_tensors(self.base)
        self.is_foreach = self.base.startswith("_foreach_")
        self.runs_on_cpu = torch._C._dispatch_has_computed_kernel_for_dispatch_key(
            f"aten::{name}", "CPU"
        )


class Kernel:
    """What the dispatcher calls. Most of the 1,300 never are, so each reads its schema late."""

    def __init__(self, name: str, substitute: Callable[..., Any] | None = None) -> None:
        self.name = name
        self.substitute = substitute

    @functools.cached_property
    def signature(self) -> Signature:
        signature = Signature(self.name)
        if not (self.substitute or signature.runs_on_cpu):
            raise NotImplementedError(f"The simulated GPU has no kernel for aten::{self.name}")
        return signature

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature = self.signature
        with torch._C.DisableTorchFunction():
            try:
                call = Call(signature, dict(zip(signature.names, args, strict=False), **kwargs))
            except MixedDevicesError:
                if not signature.is_foreach:
                    raise
                # PyTorch's slow path, which takes the lists apart.
                return signature.op.redispatch(CPU_KEYS, *args, **kwargs)
            with torch._C._ExcludeDispatchKeyGuard(UPPER_KEYS):
                return call.run(self.substitute or signature.op)


class Call:
    """One call of an op: its arguments, and the device that they agree on."""

    def __init__(self, signature: Signature, arguments: dict[str, Any]) -> None:
        self.signature = signature
        self.arguments = arguments
        self.operands = [t for t in self.tensors_of(signature.tensors) if t.is_cuda]
        self.device = self.operands[0].device if self.operands else self.requested_device()
        self.check_devices()

    def tensors_of(self, names: list[str]) -> list[torch.Tensor]:
        return list(tensors_in([self.arguments.get(name) for name in names]))

    def requested_device(self) -> torch.device:
        torch.cuda.init()
        index = self.arguments["device"].index
        return torch.device("cuda", torch.cuda.current_device() if index is None else index)

    def check_devices(self) -> None:
        for name in self.signature.tensors:
            for tensor in tensors_in(self.arguments.get(name)):
                if tensor.device != self.device and not self.may_be_elsewhere(name, tensor):
                    raise MixedDevicesError(self.signature.base, self.device, tensor.device)

    def may_be_elsewhere(self, name: str, tensor: torch.Tensor) -> bool:
        if not tensor.is_cpu or name in self.signature.written:
            return False
        return tensor.dim() == 0 or name in MAY_BE_ON_CPU.get(self.signature.base, ())

    def run(self, compute: Callable[..., Any]) -> Any:
        if self.signature.draws:
            given = self.arguments.get("generator")
            self.arguments["generator"] = generators.for_draw(self.device.index, given)
        written = self.tensors_of(self.signature.written)
        with memory.aliases(self.device.index, self.operands) as aliases:
            on_cpu = {id(t): alias for t, alias in zip(self.operands, aliases, strict=True)}
            result = self.compute_on_cpu(compute, on_cpu)
            originals = {id(on_cpu[id(tensor)]): tensor for tensor in written}
            # Device memory may move once the block ends, so whatever still lies in it is copied.
            resized = [
                (tensor, alias.clone())
                for tensor in written
                if (alias := on_cpu[id(tensor)]).shape != tensor.shape
                or alias.stride() != tensor.stride()
            ]
            result = replace_tensors(result, lambda t: originals.get(id(t), t))
            result = replace_tensors(result, memory.own_bytes)
        return self.deliver(result, resized)

    def compute_on_cpu(self, compute: Callable[..., Any], on_cpu: dict[int, torch.Tensor]) -> Any:
        try:
            return compute(**self.cpu_arguments(on_cpu))
        except RuntimeError as error:
            if "can't allocate memory" in str(error):
                raise torch.OutOfMemoryError(f"CUDA out of memory. {error}") from None
            outs = self.tensors_of(self.signature.outs)
            if not outs or "not resizable" not in str(error):
                raise
            on_cpu.update({id(t): torch.empty(0, dtype=t.dtype, device="cpu") for t in outs})
            return compute(**self.cpu_arguments(on_cpu))

    def cpu_arguments(self, on_cpu: dict[int, torch.Tensor]) -> dict[str, Any]:
        arguments = dict(self.arguments)
        for name in self.signature.tensors:
            value = arguments.get(name)
            if isinstance(value, (int, float, complex)) and not self.signature.takes_numbers:
                # The dispatcher hands Python a number that was wrapped as a tensor unwrapped.
                dtype = torch.result_type(on_cpu[id(self.operands[0])], value)
                arguments[name] = torch.tensor(value, dtype=dtype, device="cpu")
            elif value is not None:
                arguments[name] = replace_tensors(value, lambda t: on_cpu.get(id(t), t))
        if "device" in arguments:
            arguments["device"] = memory.CPU
        return arguments

    def deliver(self, result: Any, pending: list[tuple[torch.Tensor, torch.Tensor]]) -> Any:
        """Moves new and resized tensors to the device. The rest were written in place."""
        for tensor, value in pending:
            tensor.resize_(value.shape).as_strided_(value.shape, value.stride())

        def to_device(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.is_cuda:
                return tensor
            if tensor.layout != torch.strided or tensor.is_quantized:
                return tensor.to(self.device)
            pending.append((torch.empty_like(tensor, device=self.device), tensor))
            return pending[-1][0]

        result = replace_tensors(result, to_device)
        memory.store(self.device.index, pending)
        if self.signature.is_foreach:
            for tensor in self.tensors_of(self.signature.written):
                torch.autograd.graph.increment_version(tensor)
        return result
