"""Answers an offer for a job that can move only when its next section begins.

An offer that another job wants lapses in under a second. So a thread accepts the GPU if the last
section's length suggests that the next is due soon. The thread gives the GPU back if that section
does not come.
"""

import contextlib
import threading
import time

from .._libaga import AgaError, Handle

_LONGEST_HOLD = 10.0  # seconds for which a GPU may stand idle until the section begins
_LEEWAY = 1.5  # how much longer than the last a section may take
_GRACE = 0.8  # seconds on top of that, before the GPU goes back
_LOOK_SECONDS = 0.05


class OfferWatcher:
    """Callers must hold `lock`. The watcher's thread takes the same lock."""

    def __init__(self, lock: "threading.RLock") -> None:
        self._changed = threading.Condition(lock)
        self._handle: Handle | None = None  # set while the job is queued for an offer
        self._began = 0.0  # when the latest section began
        self._period = 0.0  # between the starts of the last two sections; 0 if unknown
        self._holds_until: float | None = None
        self._thread: threading.Thread | None = None

    @property
    def holds_gpu(self) -> bool:
        return self._holds_until is not None

    def note_section_on_cpu(self, handle: Handle) -> None:
        self.give_back()
        now = time.monotonic()
        self._period = now - self._began if self._handle else 0.0
        self._handle, self._began = handle, now
        if self._period > _LOOK_SECONDS:  # or the job looks often enough by itself
            self._wake()

    def _wake(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._watch, name="aga-offers", daemon=True)
            self._thread.start()
        self._changed.notify()

    def forget(self) -> None:
        """Stops watching. If the thread has taken a GPU, the caller now owns it."""
        self._handle = self._holds_until = None

    def give_back(self) -> None:
        if self._handle and self._holds_until is not None:
            self._holds_until = None
            with contextlib.suppress(AgaError):
                self._handle.release()
                self._handle.enqueue()

    def _watch(self) -> None:
        with self._changed:
            while True:
                self._changed.wait(self._look(time.monotonic()))

    def _look(self, now: float) -> float | None:
        """Returns the seconds until the next look, or None to wait for a section."""
        if self._holds_until is not None and now < self._holds_until:
            return self._holds_until - now
        if self._holds_until is not None:
            self.give_back()
            self._period = 0.0
        overdue = self._began + _LEEWAY * self._period
        if self._handle is None or now >= overdue:
            return None
        if (early := self._began + self._period - _LONGEST_HOLD - now) > 0:
            return early
        with contextlib.suppress(AgaError):
            if self._handle.should_move() and self._handle.try_acquire():
                self._holds_until = min(now + _LONGEST_HOLD, overdue + _GRACE)
        return _LOOK_SECONDS
