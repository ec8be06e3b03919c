"""Random draws on "cuda". They leave the CPU's generator alone, and repeat when their seed does.

The state is a CUDA generator's seed and offset, so it is saved and restored alike on both sides.
Many ops take no generator, so on the CPU the host's is borrowed for each draw, under a lock.
"""

import copy
import hashlib
import math
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _device as default_device
from torch.utils._pytree import tree_leaves, tree_map_only

from .._pytorch.device import means_gpu
from .._pytorch.patching import Function, Patches
from .._pytorch.steering import Arguments, Keywords
from . import handlers, marks, threads, visits
from .job import Job

_OFFSET_STEP = 4  # PyTorch insists on multiples of this

# Functions written in Python, whose inner calls a mode does not see.
_DRAWING = (
    "dropout",
    "fractional_max_pool",
    "gumbel_softmax",
    "kaiming_",
    "lobpcg",
    "lowrank",
    "multi_head_attention_forward",
    "orthogonal_",
    "trunc_normal_",
    "xavier_",
)

_OVERLAPS = 1  # at::MemOverlap::Yes

_lock = threading.RLock()


def install(patches: Patches, job: Job) -> None:
    if job.has_gpus:
        for name in ("manual_seed", "seed", "set_offset", "set_state"):
            patches.wrap(torch.Generator, name, _reset, job)


def _reset(job: Job, original: Function, generator: torch.Generator, *args: Any) -> Any:
    """On a GPU most draws go unseen, so the record is brought up to date here."""
    if generator.device.type != "cuda" or job.is_retired:
        return original(generator, *args)
    with threads.calling():
        if job.granted:
            job.draws.note_gpu(generator)
        result = original(generator, *args)
        _note_generator(job, generator)
        if job.gpu:
            job.draws.look_ahead(generator)
    if job.draws.may_repeat and (watch := threads.current()):
        watch.step_in()
    return result


def _note_generator(job: Job, generator: torch.Generator) -> None:
    """One that the program has made may be dropped at any time, so all its draws are watched."""
    defaults = job.generators or torch.cuda.default_generators
    if job.may_change_sides and not any(generator is each for each in defaults):
        job.draws.may_repeat = True


def forget_parent() -> None:
    global _lock
    _lock = threading.RLock()


def may_draw(func: object) -> bool:
    name = getattr(func, "__name__", "").partition(".")[0]
    if name.startswith("__"):
        return False
    op = getattr(torch.ops.aten, name, None)
    overloads = [getattr(op, each) for each in op.overloads()] if hasattr(op, "overloads") else []  # type: ignore[union-attr]
    is_seeded = any(torch.Tag.nondeterministic_seeded in each.tags for each in overloads)
    return is_seeded or any(part in name for part in _DRAWING)


def draw(usual: handlers.Handler, job: Job, func: Function, args: Arguments, kw: Keywords) -> Any:
    call = _Call(usual, func, args, kw)
    if means_gpu(handlers.named_device(func, kw)):
        job.need()
    if job.gpu and not job.draws.may_repeat:
        return call.run(job)
    if not call.is_for_gpu():
        with _lock:
            return call.run(job)
    generator = call.generator or torch.cuda.default_generators[0]
    if generator.device.type != "cuda" and job.has_gpus:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if generator.device.type != "cuda":
        return call.run(job)
    _note_generator(job, generator)
    return (
        _draw_on_gpu(job, call, generator) if job.gpu else _draw_on_stand_in(job, call, generator)
    )


def _draw_on_gpu(job: Job, call: "_Call", generator: torch.Generator) -> Any:
    if job.has_own_kernels and torch.cuda.is_current_stream_capturing():
        return call.run(job)
    if job.draws.is_the_cpus(generator):
        results = call.run_unless_it_draws(generator, lambda: call.run(job))
        return results.pop() if results else _repeat_on_cpu(job, call, generator)
    result = call.run(job)
    job.draws.note_gpu(generator)
    return result


def _draw_on_stand_in(job: Job, call: "_Call", generator: torch.Generator) -> Any:
    if not (job.has_gpus and job.draws.is_the_gpus(generator)):
        seed, start = generator.initial_seed(), generator.get_offset()
        result, has_drawn = _with_host_generator(job, call, generator)
        if has_drawn and job.has_gpus:
            job.draws.note_cpu(seed, range(start, start + _OFFSET_STEP))
        return result
    results = call.run_unless_it_draws(
        generator, lambda: _with_host_generator(job, call, generator)[0]
    )
    if results:
        return results.pop()
    job.demand("it repeats random numbers that a GPU has drawn", own_kernels=False)
    return visits.call(job, call.func, call.args, call.aimed_at(job.granted))


def _with_host_generator(job: Job, call: "_Call", generator: torch.Generator) -> tuple[Any, bool]:
    """Returns the result, and whether the call drew. Dropout in eval() does not."""
    host = torch.default_generator
    with _lock:
        offset = generator.get_offset()
        digest = hashlib.sha256(f"{generator.initial_seed()} {offset}".encode()).digest()
        state = host.get_state()
        seeded = host.manual_seed(int.from_bytes(digest[:8], "little")).get_state()
        try:
            result = call.without_generator().run(job)
            has_drawn = not torch.equal(host.get_state(), seeded)
        finally:
            host.set_state(state)
        if has_drawn:
            # The call may have ended in a move, to a GPU with another default generator.
            (call.generator or torch.cuda.default_generators[0]).set_offset(offset + _OFFSET_STEP)
        return result, has_drawn


def _repeat_on_cpu(job: Job, call: "_Call", generator: torch.Generator) -> Any:
    """Copies the operands to a stand-in, and the results and writes back."""
    stand_in = copy.copy(job)
    stand_in.gpu, stand_in.stands_in, stand_in.has_gpus = None, True, False
    stand_in.memory_limit = math.inf
    sent: list[_Copy] = []

    def send(tensor: Tensor) -> Tensor:
        if not tensor.is_cuda:
            return tensor
        sent.append(_Copy(tensor))
        return sent[-1].on_cpu

    def fetch(tensor: Tensor) -> Tensor:
        known = (each.on_gpu for each in sent if each.on_cpu is tensor)
        if (operand := next(known, None)) is not None:
            return operand
        if tensor.is_leaf:  # as a factory makes, which may require a gradient
            return tensor.detach().to(job.gpu).requires_grad_(tensor.requires_grad)
        return tensor.to(job.gpu)

    args, kwargs = tree_map_only(Tensor, send, (call.args, call.kwargs))
    result, _ = _with_host_generator(
        stand_in, _Call(call.usual, call.func, args, kwargs), generator
    )
    for each in sent:
        each.write_back(result)
    return tree_map_only(Tensor, fetch, result)


class _Copy:
    """An operand on the CPU, with its strides, since the numbers that it gets depend on them."""

    def __init__(self, tensor: Tensor) -> None:
        self.on_gpu = tensor
        if torch._debug_has_internal_overlap(tensor) == _OVERLAPS:
            self.on_cpu = tensor.cpu()
        else:
            layout = tensor.shape, tensor.stride()
            self.on_cpu = torch.empty_strided(*layout, dtype=tensor.dtype, device="cpu").copy_(
                tensor
            )
        marks.add(self.on_cpu)
        self._node = self.on_cpu.grad_fn
        self._version = 0 if self.on_cpu.is_inference() else self.on_cpu._version

    def write_back(self, result: object) -> None:
        if self.on_cpu.is_inference():
            is_written = any(each is self.on_cpu for each in tree_leaves(result))
        else:
            is_written = self.on_cpu._version != self._version
        if is_written:
            with torch.set_grad_enabled(self.on_cpu.grad_fn is not self._node):
                if self.on_gpu.shape != self.on_cpu.shape:
                    self.on_gpu.resize_(self.on_cpu.shape)
                self.on_gpu.copy_(self.on_cpu)


class _Call:
    """A call that may draw, and the handler that it would get otherwise."""

    def __init__(
        self, usual: handlers.Handler, func: Function, args: Arguments, kwargs: Keywords
    ) -> None:
        self.usual, self.func, self.args, self.kwargs = usual, func, args, kwargs
        given = (each for each in (*args, *kwargs.values()) if isinstance(each, torch.Generator))
        self.generator: torch.Generator | None = next(given, None)

    def run(self, job: Job) -> Any:
        return self.usual(job, self.func, self.args, self.kwargs)

    def run_unless_it_draws(self, generator: torch.Generator, run: Callable[[], Any]) -> list[Any]:
        """Returns the result in a list, or else undoes the draw. A write cannot be undone."""
        name = getattr(self.func, "__name__", "").partition(".")[0]
        writes = name.endswith("_") or self.kwargs.get("inplace")
        if writes and self.kwargs.get("training", True):
            return []
        offset = generator.get_offset()
        result = run()
        if generator.get_offset() == offset:
            return [result]
        generator.set_offset(offset)
        return []

    def is_for_gpu(self) -> bool:
        device = handlers.named_device(self.func, self.kwargs)
        if device is not None or self.func in default_device._device_constructors():
            return means_gpu(device)
        operands = (
            each for each in (*self.args, *self.kwargs.values()) if isinstance(each, Tensor)
        )
        return any(each.is_cuda or marks.has(each) for each in operands)

    def without_generator(self) -> "_Call":
        if self.generator is None:
            return self
        args = tuple(None if each is self.generator else each for each in self.args)
        kwargs = {
            key: None if each is self.generator else each for key, each in self.kwargs.items()
        }
        return _Call(self.usual, self.func, args, kwargs)

    def aimed_at(self, gpu: torch.device | None) -> Keywords:
        is_made = means_gpu(handlers.named_device(self.func, self.kwargs))
        return {**self.kwargs, "device": gpu} if is_made else self.kwargs
