"""Where a process's GPU comes from: the broker, or simply PyTorch."""

import contextlib
import select
import time
from collections.abc import Callable

import torch

from .. import _variables, env
from .._grant import Gpu, Grant
from .._libaga import NoBrokerError, NoDeviceError, RefusedError
from .._notices import say_once
from .meter import Meter

# After a failed attempt at a GPU, the next waits this many times as long as that took.
_PAUSE_FACTOR = 20
_SHORTEST_PAUSE = 1.0


class Unscheduled:
    """Every GPU that the process sees is its own, so it uses PyTorch's current one."""

    def __init__(self, notice: str | None = None) -> None:
        self._notice = notice
        self.meter = Meter()

    def take(self, request: _variables.Request, memory: Callable[[], int]) -> Gpu | None:
        return self.current()

    def current(self) -> Gpu | None:
        if self._notice:
            say_once("unscheduled", self._notice)
        if not torch.cuda.is_available():
            return None
        ordinal = torch.cuda.current_device()
        uuid = getattr(torch.cuda.get_device_properties(ordinal), "uuid", ordinal)
        return Gpu(ordinal, f"GPU-{uuid}")

    def wants_gpu_back(self) -> bool:
        return False

    def must_stay(self) -> bool:
        return True

    def release(self) -> None:
        pass

    def decline(self) -> None:
        pass

    def back_off(self) -> None:
        pass


class Scheduled:
    """The broker's GPUs. If a request for `any` fails for any reason, the job uses the CPU."""

    def __init__(self, grant: Grant) -> None:
        self._grant = grant
        self.meter = Meter(grant)
        self._is_first = True
        self._asked_at = self._paused_until = 0.0

    def take(self, request: _variables.Request, memory: Callable[[], int]) -> Gpu | None:
        starts_on_cpu = _variables.starts_on_cpu() and self._is_first
        self._is_first = False
        self._grant.is_movable = request != "gpu"
        if request == "gpu":
            return self._wait(memory())
        if starts_on_cpu or time.monotonic() < self._paused_until:
            return None
        return self._try(memory())

    def connect(self) -> None:
        with contextlib.suppress(NoBrokerError):
            self._grant.connect()

    def ask_only_for(self, uuid: str) -> None:
        with contextlib.suppress(NoBrokerError):
            self._grant.ask_only_for(uuid)

    def limit_to(self, uuids: str) -> None:
        """Limits later requests to these GPUs. A grant or a place in the queue is kept."""
        with contextlib.suppress(NoBrokerError):
            self._grant.connect().set_on(uuids)

    def has_offer(self) -> bool:
        """Whether take() should succeed now. Costs no round trip to the broker."""
        if not self.begin_attempt():
            return False
        try:
            return self._grant.is_on_offer()
        except (NoBrokerError, RefusedError) as error:
            self._give_up_for_now(error)
            return False

    def await_news(self, seconds: float) -> None:
        """Returns early if has_offer() or wants_gpu_back() may have a new answer."""
        news = select.poll()
        if self._grant.handle:
            news.register(self._grant.handle.descriptor(), select.POLLIN)
        news.poll(seconds * 1000)

    def wants_gpu_back(self) -> bool:
        """Whether the broker asks the job to move off its GPU."""
        return self.begin_attempt() and self._grant.is_wanted_back() and not self.must_stay()

    def why_wanted_back(self) -> str:
        return self._grant.why_wanted_back()

    def decline(self) -> None:
        """Tells the broker now that the job will not move, so that it need not wait for a
        timeout."""
        self._grant.decline()

    def must_stay(self) -> bool:
        return self._grant.must_stay()

    def release(self) -> None:
        self._grant.release()

    def back_off(self) -> None:
        now = time.monotonic()
        self._paused_until = now + max(_SHORTEST_PAUSE, _PAUSE_FACTOR * (now - self._asked_at))

    def begin_attempt(self) -> bool:
        """Returns False during the pause after a failed attempt."""
        if time.monotonic() < self._paused_until:
            return False
        self._asked_at = time.monotonic()
        return True

    def _wait(self, memory: int) -> Gpu:
        if not torch.cuda.is_available():
            raise RefusedError("the job needs a GPU, and PyTorch sees none; use device='any'")
        gpu = self._grant.wait(memory)
        self._asked_at = time.monotonic()
        return gpu

    def _try(self, memory: int) -> Gpu | None:
        if not torch.cuda.is_available():
            if not _variables.agarun_found_no_gpu():  # agarun has said so already otherwise
                say_once("no GPU", "running on the CPU: PyTorch sees no GPU")
            return None
        self._asked_at = time.monotonic()
        try:
            return self._grant.take_or_enqueue(memory)
        except (NoBrokerError, NoDeviceError, RefusedError) as error:
            self._give_up_for_now(error)
            return None

    def _give_up_for_now(self, error: Exception) -> None:
        say_once(type(error).__name__, f"running on the CPU: {error}")
        self.back_off()


Source = Scheduled | Unscheduled


def choose() -> Source:
    if _variables.is_on("AGA_DISABLED"):
        return Unscheduled()
    grant = Grant()
    if grant.is_held_by_agarun():
        return Unscheduled()
    try:
        grant.connect()
    except NoBrokerError as error:
        # Under agarun there was a broker, and the GPUs may be in use by its other jobs.
        if not env.launched_from_agarun():
            return Unscheduled(f"running without scheduling: {error}")
    return Scheduled(grant)
