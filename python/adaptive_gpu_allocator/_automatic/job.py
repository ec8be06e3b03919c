"""Where the process computes, and when that changes."""

import time
from collections.abc import Callable

import torch

from .. import _variables
from .._grant import WHOLE_GPU, Gpu, Grant
from .._notices import say, say_once, with_place
from .._pytorch import followers, sources, vacating
from .._pytorch.wrappers import host_memory
from . import census, marks, migration, stacks, threads, visibility
from .cores import Cores
from .draw_record import DrawRecord
from .graphs.rebuilding import Graphs
from .steps import Steps
from .threads import Halt

# The most that runs on the CPU without --mem. A job that needs more would crawl there.
_LARGEST_ON_CPU = 8 << 30
# How long other threads get to finish their calls, before a move that can wait and one that cannot.
_BRIEF_PATIENCE, _LONG_PATIENCE = 0.1, 60.0

FLOAT16 = "it computes in float16, which is slow on the CPU"

_initialise_cuda: Callable[[], None] = torch.cuda._lazy_init


class Job:
    """Until its first need for "cuda", it neither has a GPU nor stands in for one."""

    def __init__(self) -> None:
        self.gpu: torch.device | None = None
        self.stands_in = False
        # Held for single calls, while a pending graph keeps the job on the stand-in.
        self.borrowed: torch.device | None = None
        self.has_stood_in = False
        self.is_retired = False
        self.has_gpus = visibility.job_has_gpus()
        self.cores = Cores()
        self.memory_limit = _variables.job_memory() or min(_LARGEST_ON_CPU, host_memory()[1] // 4)

        # What the program has been seen to do.
        self.reason_to_stay: str | None = None
        self.has_own_kernels = False
        self.has_foreign_library = False
        self.names_other_gpus = False
        self.has_moved_custom_graph = False
        self.looks_at_nodes = False
        self.draws = DrawRecord()
        self.steps = Steps()

        self.source = self._new_source()
        self.generators: tuple[torch.Generator, ...] = ()
        self._accepted: Gpu | None = None  # granted for a move that has yet to be made
        self.graph_seen_at: float | None = None  # when a pending graph first put that move off
        self._has_shown_driver_all = self._has_chosen_gpu = False
        self.on_start: Callable[[], None] = lambda: None

    @property
    def granted(self) -> torch.device | None:
        return self.gpu or self.borrowed

    @property
    def can_get_gpu(self) -> bool:
        return self.has_gpus and not visibility.program_hid_gpus()

    @property
    def must_stay(self) -> bool:
        return self.reason_to_stay is not None or _variables.requested_device() == "gpu"

    @property
    def shown_index(self) -> int:
        """Kernels from outside PyTorch are launched by ordinal, and so need the true one."""
        return self.granted.index if self.granted and self.has_own_kernels else 0

    @property
    def needs_mode(self) -> bool:
        """Whether PyTorch by itself would do the wrong thing."""
        is_plain = self.gpu and self.gpu.index == 0 and not self.names_other_gpus
        return not is_plain or self.draws.may_repeat or self.has_moved_custom_graph

    @property
    def may_change_sides(self) -> bool:
        """Whether it has been on the CPU, or may yet be."""
        return self.has_stood_in or not self.must_stay

    @property
    def has_accepted(self) -> bool:
        return self._accepted is not None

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
            with threads.turn():
                self.reason_to_stay = self.reason_to_stay or with_place(reason)
                self._leave_stand_in(_LONG_PATIENCE)

    def demand(self, reason: str, own_kernels: bool = True) -> None:
        """For a call that cannot go on without a GPU. The job moves to one, or else borrows it."""
        if not self.has_gpus:
            raise RuntimeError(f"the program needs a GPU, since {reason}, and this job has none")
        self.has_own_kernels |= own_kernels
        if not (self.reason_to_stay and self.granted):
            with threads.turn():
                self.reason_to_stay = self.reason_to_stay or with_place(reason)
                self.need()
                self._leave_stand_in(_BRIEF_PATIENCE)
                self._borrow()
        if self.granted:
            torch._C._cuda_setDevice(self.granted.index)

    def demand_move(self, reason: str) -> None:
        """For what needs the job's tensors themselves on the GPU, and so cannot borrow it."""
        self.demand(reason)
        self._leave_stand_in(_LONG_PATIENCE)
        if self.stands_in:
            raise RuntimeError(
                f"the program must move to its GPU, since {reason}, and cannot inside a transform "
                "or while another thread is busy; use agarun --device gpu"
            )

    def demand_gpu(self, ordinal: int, reason: str) -> None:
        """For a library that has chosen its GPU. The job leaves any other for it."""
        with threads.turn():
            self.choose_gpu(ordinal, reason)
            self.demand(reason)

    def choose_gpu(self, ordinal: int, reason: str) -> None:
        """As demand_gpu(), but it does not wait for that GPU, and makes no context there."""
        with threads.turn():
            if self.gpu and self.gpu.index != ordinal and self._may_leave():
                self.migrate(Halt.WHERE_SAFE, _LONG_PATIENCE)
            if self.has_gpus and not self.granted:
                self.withdraw()
                self._initialise_cuda()
                self._has_chosen_gpu = True
                self.source.ask_only_for(visibility.uuid_of(ordinal))
                self.has_own_kernels = True
                self.reason_to_stay = self.reason_to_stay or with_place(reason)
                self._say_why_it_stays()
            if self.granted and self.granted.index != ordinal:
                raise RuntimeError(
                    f"the program needs its GPU number {ordinal}, since {reason}, and cannot leave "
                    f"number {self.granted.index}; use agarun --hold"
                )

    def note_foreign_library(self, name: str) -> None:
        """For one that may use a GPU at any time, and knows nothing of PyTorch's."""
        self.has_foreign_library = True
        reason = f"it loads the GPU library {name}"
        if self.can_get_gpu and self._has_shown_driver_all:
            self.demand(reason)
        else:  # the gate makes it wait, if it gets to the driver first
            self.stay(reason, own_kernels=True)

    def prepare_for_driver(self) -> None:
        """With no handle, the gate would make the process wait when the driver is initialised."""
        if self.has_foreign_library and self.must_stay and self.can_get_gpu:
            self.need()
        self.source.connect()
        self._has_shown_driver_all = True

    def reach_safe_point(self, grace: float) -> None:
        """`grace` is for how many seconds a pending graph may put a move off."""
        if self.is_due_to_move():
            with threads.turn():
                if self.is_due_to_move():  # unless another thread has seen to it
                    self.migrate(Halt.BETWEEN_PASSES, _BRIEF_PATIENCE, grace)

    def catch_up(self) -> None:
        """Each thread calls this after a move, or an attempt at one."""
        self.cores.apply()
        if self.gpu:
            torch._C._cuda_setDevice(self.gpu.index)
        elif self.must_stay and self.source.begin_attempt():
            self._leave_stand_in(_BRIEF_PATIENCE)

    def report_step(self, seconds: float | None) -> None:
        """A job that borrows a GPU is on neither side."""
        if seconds is not None and not self.borrowed:
            self.source.meter.step(seconds, self.gpu)

    def retire(self) -> None:
        """Leaves the program's tensors for the explicit API to adopt."""
        self.is_retired = True
        with threads.turn():
            self._accepted = None
            if self.gpu and self._may_leave():
                self.migrate(Halt.WHERE_SAFE, _LONG_PATIENCE)
        if watch := threads.current():
            watch.step_out()
        if self.stands_in:
            followers.add_all(filter(marks.has, census.take().tensors))
        if self.stands_in and not self.borrowed:
            self.source.release()
        if self.generators:
            torch.cuda.default_generators = self.generators  # type: ignore[assignment]
        self.cores.restore()
        self.gpu, self.borrowed, self.stands_in = None, None, False

    def forget_parent(self) -> None:
        """CUDA does not survive a fork, so the child of a job that has begun stays on the CPU."""
        self.source, self._accepted = self._new_source(), None
        if self.gpu or self.stands_in:
            self.gpu, self.borrowed, self.stands_in, self.has_gpus = None, None, True, False

    def _new_source(self) -> sources.Scheduled:
        return sources.Scheduled(Grant(lambda uuid: visibility.make_first(uuid, self.must_stay)))

    # Answering the broker.

    def is_due_to_move(self) -> bool:
        if self.gpu:
            return self.source.wants_gpu_back() and self._agrees_to_leave()
        if not (self.stands_in and self.has_gpus):
            return False
        if self.must_stay:
            return self.source.begin_attempt()
        return self.has_accepted or self.source.has_offer()

    def accept(self) -> bool:
        """Takes the GPU that is on offer, ahead of the move. The caller has the turn."""
        self._accepted = self._accepted or self.source.take("any", lambda: WHOLE_GPU)
        return self.has_accepted

    def withdraw(self) -> None:
        """Gives that GPU up again."""
        if self._accepted:
            self._accepted = self.graph_seen_at = None
            self.source.release()

    def _may_leave(self) -> bool:
        return not (self.must_stay or self.source.must_stay())

    def _agrees_to_leave(self) -> bool:
        if not self.must_stay and torch.cuda.memory_allocated(self.gpu) > self.memory_limit:
            self._keep_gpu(f"its tensors take more than {self.memory_limit >> 20} MiB")
        if self.must_stay:
            self.source.decline()
        return not self.must_stay

    def _keep_gpu(self, reason: str) -> None:
        self.reason_to_stay = reason
        say(f"keeping the GPU, since {reason}")

    # Beginning.

    def _start(self) -> None:
        self.source.connect()
        if visibility.program_hid_gpus():
            _initialise_cuda()  # which fails as the program expects
        self.on_start()
        if self.has_gpus and (gpu := self._take()):
            self._move_in(gpu, census.Census([]))
        self._has_shown_driver_all = True
        if self.gpu is None:
            self._stand_in()
            if self.has_gpus:
                self._initialise_cuda()
                say("running on the CPU until a GPU is free")

    def _say_why_it_stays(self) -> None:
        if self.reason_to_stay:
            say_once("stay", f"this job runs only on a GPU, since {self.reason_to_stay}")

    def _take(self) -> Gpu | None:
        self._say_why_it_stays()
        has_choice = self.must_stay and not (self.borrowed or self._has_chosen_gpu)
        if self.has_foreign_library and self._has_shown_driver_all and has_choice:
            self.withdraw()
            self._initialise_cuda()
            self.source.ask_only_for(visibility.uuid_of(0))  # the library's device 0
        gpu, self._accepted = self._accepted, None
        return gpu or self.source.take("gpu" if self.must_stay else "any", lambda: WHOLE_GPU)

    def _initialise_cuda(self) -> None:
        """This makes no context."""
        _initialise_cuda()
        self.generators = self.generators or torch.cuda.default_generators

    def _stand_in(self) -> None:
        self.gpu, self.stands_in, self.has_stood_in = None, True, True
        self.cores.limit()

    # Moving.

    def _borrow(self) -> None:
        with threads.turn(), torch._C.DisableTorchFunction():
            if self.stands_in and not self.borrowed and (gpu := self._take()):
                self.borrowed = torch.device("cuda", gpu.ordinal)
                self._continue_random_stream(gpu.ordinal)

    def _leave_stand_in(self, patience: float) -> None:
        with threads.turn():
            if self.stands_in and self.has_gpus:
                self.migrate(Halt.WHERE_SAFE, patience)

    def migrate(self, halt: Halt, patience: float, grace: float = 0.0) -> None:
        """Moves to the other side, if that is safe now. The caller has the turn."""
        if stacks.is_unsafe_here():
            return
        with threads.others_halted(halt, patience) as halted:
            if halted and (self.gpu or self.must_stay or self.accept()):
                with torch._C.DisableTorchFunction(), torch.inference_mode(False):
                    if found := self._take_census(grace):
                        self._change_sides(found)

    def _take_census(self, grace: float) -> census.Census | None:
        now = time.monotonic()
        self.graph_seen_at = self.graph_seen_at or now
        is_overdue = now - self.graph_seen_at >= grace
        found = census.take() if is_overdue else census.take_unless_graph_waits()
        if found:
            self.graph_seen_at = None
        return found

    def _change_sides(self, found: census.Census) -> None:
        self.source.begin_attempt()  # a failure is backed off from by how long it takes
        graphs = Graphs(self)
        try:
            graphs.note(found.tensors)
        except RuntimeError as error:
            self._put_off(f"cannot move yet: {_explain(error)}")
            return
        found.tensors = list(filter(vacating.is_real, graphs.tensors))
        try:
            if self.gpu:
                self._move_out(self.gpu, found)
            elif gpu := self._take():
                self._move_in(gpu, found)
        finally:
            graphs.rebuild()  # also after a move that was undone
            self.has_moved_custom_graph |= graphs.has_custom_nodes

    def _put_off(self, notice: str) -> None:
        if self.gpu:
            self.source.decline()
        self.withdraw()
        self.source.back_off()
        say_once(notice.partition(":")[0], notice)

    def _move_in(self, gpu: Gpu, found: census.Census) -> None:
        began, stood_in = time.monotonic(), self.stands_in
        self.gpu, self.borrowed, self.stands_in = torch.device("cuda", gpu.ordinal), None, False
        try:
            self._initialise_cuda()
            torch.cuda.set_device(self.gpu)
            migration.onto(self.gpu, found)
        except BaseException as error:
            self.gpu, self.stands_in = None, stood_in
            self.source.release()
            if self.must_stay or not isinstance(error, (RuntimeError, MemoryError)):
                raise
            self._put_off(f"staying on the CPU for now: {_explain(error)}")
            return
        self._continue_random_stream(gpu.ordinal)
        self.cores.restore()
        self.steps.restart()
        if stood_in:
            self.source.meter.moved(time.monotonic() - began)
            say(f"moved to {gpu.uuid} in {time.monotonic() - began:.1f}s")

    def _move_out(self, gpu: torch.device, found: census.Census) -> None:
        weights = (each for each in found.parameters() if each.device == gpu)
        if not self.is_retired and any(map(is_slow_on_cpu, weights)):
            self._keep_gpu(FLOAT16)
            self.source.decline()
            return
        began, why = time.monotonic(), self.source.why_wanted_back()
        try:
            migration.off(gpu, found)
        except (vacating.StuckError, RuntimeError, MemoryError) as error:
            self._put_off(f"keeping the GPU for now: {_explain(error)}")
            return
        self.draws.note_gpu(torch.cuda.default_generators[0])
        self.source.meter.moved(time.monotonic() - began)
        self._stand_in()
        self.steps.restart()
        self.source.release()
        self.source.has_offer()  # which takes a place in the queue
        say(f"moved to the CPU, since {why}" if why else "moved to the CPU")

    def _continue_random_stream(self, ordinal: int) -> None:
        """Whichever index the program names, it finds the generator that draws for it."""
        generator = self.generators[ordinal]
        if generator is not torch.cuda.default_generators[0]:
            generator.set_state(torch.cuda.default_generators[0].get_state())
        torch.cuda.default_generators = (generator,) * len(self.generators)  # type: ignore[assignment]
        self.draws.look_ahead(generator)


def is_slow_on_cpu(tensor: torch.Tensor) -> bool:
    return tensor.dtype == torch.float16 and tensor.dim() > 1


def _explain(error: BaseException) -> str:
    if vacating.is_out_of_memory(error):
        return "the job does not fit in the GPU's free memory"
    return str(error).partition("\n")[0] or "the host is out of memory"
