"""The process's one GPU, which all its allocators share."""

import dataclasses
import functools
import os
import threading
import time
import weakref

import torch

from .._grant import WHOLE_GPU, Gpu, Grant
from .._notices import say_once
from .._variables import Request
from . import capturable, placement, sources, state, tracked, vacating, wrappers
from .device import CPU, STAND_IN, Device
from .offer_watcher import OfferWatcher
from .placement import Allocator
from .steering import Steering


@dataclasses.dataclass
class _Status:
    """One allocator's section and device."""

    section: Request | None = None  # what its open section asked for
    on_gpu: bool = False
    keeps_gpu: bool = False
    requires_gpu: bool = False  # in its latest section
    began: float = 0.0  # when its latest section began

    @property
    def uses_gpu(self) -> bool:
        return self.on_gpu and (self.keeps_gpu or self.section is not None)

    @property
    def has_fallen_back(self) -> bool:
        return self.section == "any" and not self.on_gpu


class Job:
    """The first section to need the GPU takes it, and the last gives it back."""

    def __init__(self) -> None:
        self._source = sources.choose()
        self._steering = Steering()
        self._lock = threading.RLock()
        self._offer_watcher = OfferWatcher(self._lock)
        self._statuses: weakref.WeakKeyDictionary[Allocator, _Status]
        self._statuses = weakref.WeakKeyDictionary()
        self._last_gpu = torch.device("cuda:0")
        self.gpu_uuid = ""
        if isinstance(self._source, sources.Scheduled):
            wrappers.install(self._steering)
            self._steering.__enter__()  # type: ignore[no-untyped-call]
            os.register_at_fork(after_in_child=self._forget_parent)

    @property
    def gpu(self) -> Device | None:
        return self._steering.gpu

    def device_of(self, allocator: Allocator) -> Device:
        status = self._statuses.get(allocator, _Status())
        if status.section == "cpu" or (self.gpu and status.has_fallen_back):
            return CPU
        if self.gpu is None:
            self._note_own_gpu()
        return self.gpu or STAND_IN

    def begin(self, allocator: Allocator, request: Request, hint: int | None) -> None:
        with self._lock:
            status = self._statuses.setdefault(allocator, _Status())
            for optimizer in allocator.optimizers:
                capturable.allow_on_cpu(optimizer)
            status.requires_gpu = request == "gpu"
            if request == "any" and status.keeps_gpu:
                self._yield_if_asked()
            if request == "cpu":
                self._move_to_cpu(allocator)
                tracked.discard_all(placement.tensors_of(allocator))
            elif not self._reach_gpu(allocator, request, hint):
                tracked.add_all(placement.tensors_of(allocator))
            status.section, status.began = request, time.monotonic()
            self._update_offer_watcher()

    def end(self, allocator: Allocator, keep_gpu: bool) -> None:
        with self._lock:
            status = self._statuses.setdefault(allocator, _Status())
            self._report_section(status)
            status.section, status.keeps_gpu = None, keep_gpu
            self._release_if_unused()
            if keep_gpu:
                self._yield_if_asked()

    def finalize(self, allocator: Allocator) -> None:
        with self._lock:
            self.end(allocator, keep_gpu=False)
            if not self._statuses[allocator].on_gpu:
                del self._statuses[allocator]
                tracked.discard_all(placement.tensors_of(allocator))
            if self.gpu is None and not self._statuses:
                self._offer_watcher.forget()
                self._source.release()  # the place in the queue

    def _forget_parent(self) -> None:
        """A forked child, such as a DataLoader's worker, has no part in the parent's GPU."""
        self._source = sources.Scheduled(Grant())
        self._steering.gpu = None
        self._lock = threading.RLock()
        self._offer_watcher = OfferWatcher(self._lock)
        self._statuses.clear()

    def _update_offer_watcher(self) -> None:
        """Watches for offers only while one section is open. With more, a move may be
        impossible."""
        sections = [status.section for status in self._statuses.values() if status.section]
        handle = self._source.meter.handle
        if handle and self.gpu is None and sections == ["any"]:
            self._offer_watcher.note_section_on_cpu(handle)
        else:
            self._offer_watcher.give_back()
            self._offer_watcher.forget()

    def _report_section(self, status: _Status) -> None:
        """Reports a section as one step, unless it asked for the CPU or fell back to it."""
        if self._offer_watcher.holds_gpu:  # libaga would count the section as one on the GPU
            return
        if status.section in ("any", "gpu") and status.on_gpu == bool(self.gpu):
            gpu = torch.device(self.gpu) if self.gpu else None
            self._source.meter.step(time.monotonic() - status.began, gpu)

    def _any_has_fallen_back(self) -> bool:
        return any(status.has_fallen_back for status in self._statuses.values())

    # Onto the GPU.

    def _reach_gpu(self, allocator: Allocator, request: Request, hint: int | None) -> bool:
        gpu = self._find_gpu(allocator, request, hint)
        if gpu is None:
            return False
        try:
            self._move_in(allocator, gpu)
        except BaseException as error:
            self._move_to_cpu(allocator)
            # While the job has a GPU, that is where its requests for "cuda" go.
            if self.gpu or request == "gpu" or not vacating.is_out_of_memory(error):
                raise
            self._source.back_off()
            say_once("no room", "running on the CPU: the job does not fit in the GPU's free memory")
            return False
        return True

    def _find_gpu(self, allocator: Allocator, request: Request, hint: int | None) -> Device | None:
        self._note_own_gpu()
        # Nothing should move under another allocator's open section.
        if self.gpu is None and (request == "gpu" or not self._any_has_fallen_back()):
            self._note(self._source.take(request, functools.partial(_share_for, allocator, hint)))
        return self.gpu

    def _note_own_gpu(self) -> None:
        if isinstance(self._source, sources.Unscheduled):
            self._note(self._source.current())

    def _note(self, gpu: Gpu | None) -> None:
        if gpu:
            self._offer_watcher.forget()
            self._steering.gpu, self.gpu_uuid = Device(f"cuda:{gpu.ordinal}"), gpu.uuid

    def _move_in(self, allocator: Allocator, gpu: Device) -> None:
        status = self._statuses[allocator]
        torch.cuda.set_device(gpu)
        self._continue_random_stream(torch.device(gpu))
        was_there, status.on_gpu = status.on_gpu, True
        with placement.moving(gpu) as move:
            placement.place(allocator, move, changes_device=not was_there)
            if not self._any_has_fallen_back():
                registered = placement.tensors_of(*self._statuses)
                move.carry(placement.excluding(tracked.living(), registered))

    def _continue_random_stream(self, gpu: torch.device) -> None:
        """Each GPU has a generator of its own, which would repeat the draws of the last."""
        if gpu != self._last_gpu and isinstance(self._source, sources.Scheduled):
            torch.cuda.set_rng_state(torch.cuda.get_rng_state(self._last_gpu), gpu)
            self._last_gpu = gpu

    # Off the GPU.

    def _move_to_cpu(self, allocator: Allocator) -> None:
        """Puts one allocator on the CPU, whether or not the job can give up its GPU."""
        status = self._statuses[allocator]
        status.keeps_gpu = False
        self._release_if_unused()
        with placement.moving(CPU) as move:
            placement.place(allocator, move, changes_device=status.on_gpu)
        status.on_gpu = False

    def _release_if_unused(self) -> None:
        is_used = any(status.uses_gpu for status in self._statuses.values())
        if self.gpu and not is_used and not self._source.must_stay():
            self._release(self.gpu)

    def _yield_if_asked(self) -> None:
        """Gives the GPU back on request, if it is kept only for sections that can use the CPU."""
        users = [status for status in self._statuses.values() if status.uses_gpu]
        is_needed = any(status.section or status.requires_gpu for status in users)
        if self.gpu and not is_needed and self._source.wants_gpu_back():
            self._release(self.gpu)
            if self.gpu:
                self._source.decline()
                self._source.back_off()

    def _release(self, gpu: Device) -> None:
        allocators = [each for each, status in self._statuses.items() if status.on_gpu]
        began = time.monotonic()
        try:
            vacating.vacate(gpu, allocators)
        except vacating.StuckError as error:
            say_once("stuck", f"keeping the GPU between sections: {error}")
            return
        for status in self._statuses.values():
            status.on_gpu = False
        self._source.meter.moved(time.monotonic() - began)
        self._source.meter.peak(torch.device(gpu))
        self._steering.gpu = None
        self._source.release()


def _share_for(allocator: Allocator, hint: int | None) -> int:
    """A hint below the size of what is about to move is plainly wrong."""
    return max(hint, state.size_of(placement.tensors_of(allocator))) if hint else WHOLE_GPU
