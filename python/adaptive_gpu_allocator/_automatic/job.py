"""Where the process computes, and when that changes."""

import gc
import time
from collections.abc import Callable

import torch

from .. import _variables
from .._grant import WHOLE_GPU, Gpu, Grant
from .._notices import say, say_once
from .._pytorch import followers, sources, vacating
from .._pytorch.wrappers import host_memory
from . import census, marks, migration, threads, visibility
from .cores import Cores
from .graphs import Graphs

# The most that runs on the CPU without --mem. A job that needs more would crawl there.
_LARGEST_ON_CPU = 8 << 30
# How long other threads get to finish their calls, before a move that can wait and one that cannot.
_BRIEF_PATIENCE, _LONG_PATIENCE = 0.1, 60.0
# After this many moves have been put off in a row, the job looks less often.
_MOST_DEFERRALS = 20

_initialise_cuda: Callable[[], None] = torch.cuda._lazy_init


class Job:
    """Until its first need for "cuda", it neither has a GPU nor stands in for one."""

    def __init__(self) -> None:
        self.gpu: torch.device | None = None
        self.stands_in = False
        self.has_stood_in = False
        self.is_retired = False
        self.has_gpus = visibility.job_has_gpus()
        self.cores = Cores()
        self.memory_limit = _variables.job_memory() or min(_LARGEST_ON_CPU, host_memory()[1] // 4)

        # What the program has been seen to do.
        self.reason_to_stay: str | None = None
        self.has_own_kernels = False
        self.names_other_gpus = False
        self.graphs = Graphs()

        self.source = self._new_source()
        self._generators: tuple[torch.Generator, ...] = ()
        self._deferrals = 0

    @property
    def must_stay(self) -> bool:
        return self.reason_to_stay is not None or _variables.requested_device() == "gpu"

    @property
    def shown_index(self) -> int:
        """Kernels from outside PyTorch are launched by ordinal, and so need the true one."""
        return self.gpu.index if self.gpu and self.has_own_kernels else 0

    def need(self) -> None:
        """The program has asked for "cuda"."""
        if not (self.gpu or self.stands_in):
            with threads.turn(), torch._C.DisableTorchFunction():
                if not (self.gpu or self.stands_in):
                    self._start()

    def stay(self, reason: str, own_kernels: bool = False) -> None:
        """From now on the job uses only a GPU: at once if it can, else from a safe point."""
        self.has_own_kernels |= own_kernels and self.has_gpus
        if self.has_gpus and self.reason_to_stay is None:
            self.reason_to_stay = reason
            if self.stands_in:
                self._migrate(_LONG_PATIENCE)

    def demand(self, reason: str, own_kernels: bool = True) -> None:
        """For what cannot go on without a GPU."""
        self.stay(reason, own_kernels)
        self.need()
        if self.stands_in and self.has_gpus:
            gc.collect()
            self._migrate(_LONG_PATIENCE)
        if self.gpu is None:
            why = "cannot move to one while a result awaits backward()"
            raise RuntimeError(
                f"the program needs a GPU, since {reason}, and "
                + (f"{why}; use agarun --device gpu" if self.has_gpus else "this job has none")
            )

    def reach_safe_point(self, watch: threads.Watch) -> None:
        if census.is_inside_transform():
            return
        if self._should_move():
            self._migrate(_BRIEF_PATIENCE)
        if self.gpu and self.gpu.index == 0 and not self.names_other_gpus:
            watch.step_out()
        else:
            watch.step_in()

    def retire(self) -> None:
        """Leaves the program's tensors for the explicit API to adopt."""
        if self.gpu and not self.must_stay and not self.source.must_stay():
            self._migrate(_LONG_PATIENCE)
        if watch := threads.current():
            watch.step_out()
        if self.stands_in:
            followers.add_all(filter(marks.has, census.Census(gc.get_objects()).tensors))
            self.source.release()
        if self._generators:
            torch.cuda.default_generators = self._generators  # type: ignore[assignment]
        self.cores.restore()
        self.gpu, self.stands_in, self.is_retired = None, False, True

    def forget_parent(self) -> None:
        """CUDA does not survive a fork, so the child of a job that has begun stays on the CPU."""
        self.source = self._new_source()
        if self.gpu or self.stands_in:
            self.gpu, self.stands_in, self.has_gpus = None, True, False

    def _new_source(self) -> sources.Scheduled:
        return sources.Scheduled(Grant(lambda uuid: visibility.make_first(uuid, self.must_stay)))

    def _should_move(self) -> bool:
        if self.gpu:
            return not self.must_stay and self.source.wants_gpu_back()
        return self.stands_in and self.has_gpus and (self.must_stay or self.source.has_offer())

    # Beginning.

    def _start(self) -> None:
        self.source.connect()  # with no handle, the gate would make initialising the driver wait
        if visibility.program_hid_gpus():
            _initialise_cuda()  # which fails as the program expects
        if self.has_gpus and (gpu := self._take()):
            self._move_in(gpu, census.Census([]))
        if self.gpu is None:
            self._stand_in()
            if self.has_gpus:
                self._initialise_cuda()
                say("running on the CPU until a GPU is free")

    def _take(self) -> Gpu | None:
        if self.reason_to_stay:
            say_once("stay", f"this job runs only on a GPU, since {self.reason_to_stay}")
        return self.source.take("gpu" if self.must_stay else "any", lambda: WHOLE_GPU)

    def _initialise_cuda(self) -> None:
        """This makes no context."""
        _initialise_cuda()
        self._generators = self._generators or torch.cuda.default_generators

    def _stand_in(self) -> None:
        self.gpu, self.stands_in, self.has_stood_in = None, True, True
        self.cores.limit()

    # Moving.

    def _migrate(self, patience: float) -> None:
        if census.is_inside_transform():
            return
        origin = self.gpu
        with threads.turn(), threads.others_halted(patience) as halted:
            if self.gpu != origin:  # another thread has seen to it
                return
            with torch._C.DisableTorchFunction():
                found = census.take_unless_graph_waits(self.graphs) if halted else None
                if found is None:
                    self._defer(halted)
                    return
                self._deferrals = 0
                if origin:
                    self._move_out(origin, found)
                elif gpu := self._take():
                    self._move_in(gpu, found)

    def _defer(self, halted: bool) -> None:
        self._deferrals += 1
        if self._deferrals >= _MOST_DEFERRALS:
            gc.collect()  # a cycle of garbage may hold a graph
            self.source.back_off()
            graph = "a result always awaits backward(); delete it, or use torch.no_grad()"
            say_once(
                "deferred", f"cannot move yet: {graph if halted else 'another thread is busy'}"
            )

    def _move_in(self, gpu: Gpu, found: census.Census) -> None:
        began, stood_in = time.monotonic(), self.stands_in
        self.gpu, self.stands_in = torch.device("cuda", gpu.ordinal), False
        try:
            self._initialise_cuda()
            torch.cuda.set_device(self.gpu)
            migration.onto(self.gpu, found)
        except BaseException as error:
            self.gpu, self.stands_in = None, stood_in
            self.source.release()
            if self.must_stay or not isinstance(error, (RuntimeError, MemoryError)):
                raise
            self.source.back_off()
            say_once("failed", f"staying on the CPU for now: {_explain(error)}")
            return
        self._continue_random_stream(gpu.ordinal)
        self.cores.restore()
        if stood_in:
            say(f"moved to {gpu.uuid} in {time.monotonic() - began:.1f}s")

    def _move_out(self, gpu: torch.device, found: census.Census) -> None:
        try:
            migration.off(gpu, found)
        except (vacating.StuckError, RuntimeError, MemoryError) as error:
            self.source.back_off()
            say_once("stuck", f"keeping the GPU for now: {_explain(error)}")
            return
        self._stand_in()
        self.source.release()
        say("moved to the CPU")

    def _continue_random_stream(self, ordinal: int) -> None:
        """Whichever index the program names, it finds the generator that draws for it."""
        generator = self._generators[ordinal]
        generator.set_state(torch.cuda.default_generators[0].get_state())
        torch.cuda.default_generators = (generator,) * len(self._generators)  # type: ignore[assignment]


def _explain(error: BaseException) -> str:
    if vacating.is_out_of_memory(error):
        return "the job does not fit in the GPU's free memory"
    return str(error).partition("\n")[0] or "the host is out of memory"
