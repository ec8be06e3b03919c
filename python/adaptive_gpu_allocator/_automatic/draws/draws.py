"""Random draws on "cuda". They leave the CPU's generator alone, and repeat when their seed does.

The state is a CUDA generator's seed and offset, so it is saved and restored in the same way on both
sides. Many ops take no generator. On the stand-in, each draw therefore seeds the CPU's generator
and then restores it, under a lock.
"""

import hashlib
import threading
from typing import Any

import torch

from ..._pytorch import internals
from ..._pytorch.device import means_gpu
from ..._pytorch.patching import Function, Patches
from ..._pytorch.steering import Arguments, Keywords
from ..core import device_tags, threads
from ..job.job import Job
from ..ops import handlers, offload, transfers
from . import redraws
from .draw_calls import Call

_OFFSET_STEP = 4  # PyTorch insists on multiples of this

_lock = threading.RLock()


def install(patches: Patches, job: Job) -> None:
    if job.has_gpus:
        for name in ("manual_seed", "seed", "set_offset", "set_state"):
            patches.wrap(internals.Generator, name, _reset, job)


def _reset(job: Job, original: Function, generator: torch.Generator, *args: Any) -> Any:
    """Updates the draw record before a generator is reset, since most GPU draws go unseen."""
    if job.stands_in and device_tags.any_in(args):
        raise TypeError("RNG state must be a torch.ByteTensor")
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
        watch.enable()
    return result


def _note_generator(job: Job, generator: torch.Generator) -> None:
    """The program may drop its own generator at any time, so every draw is then watched."""
    defaults = job.generators or torch.cuda.default_generators
    if job.may_change_sides and not any(generator is each for each in defaults):
        job.draws.may_repeat = True


def forget_parent() -> None:
    global _lock
    _lock = threading.RLock()


def draw(usual: handlers.Handler, job: Job, func: Function, args: Arguments, kw: Keywords) -> Any:
    call = Call(usual, func, args, kw)
    if means_gpu(transfers.named_device(func, kw)):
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


def _draw_on_gpu(job: Job, call: Call, generator: torch.Generator) -> Any:
    if job.has_own_kernels and torch.cuda.is_current_stream_capturing():
        return call.run(job)
    if job.draws.is_the_cpus(generator):
        results = call.run_unless_it_draws(generator, lambda: call.run(job))
        if results:
            return results.pop()
        return redraws.on_cpu(
            job, call, lambda cpu, sent: _with_host_generator(cpu, sent, generator)[0]
        )
    result = call.run(job)
    job.draws.note_gpu(generator)
    return result


def _draw_on_stand_in(job: Job, call: Call, generator: torch.Generator) -> Any:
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
    return offload.call(job, call.func, call.args, call.aimed_at(job.granted))


def _with_host_generator(job: Job, call: Call, generator: torch.Generator) -> tuple[Any, bool]:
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
