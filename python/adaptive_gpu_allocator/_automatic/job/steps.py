"""Times the training steps of a program that does not declare them."""

import time


class Steps:
    """A step runs from one update by the first optimizer to the next. Until there is an optimizer,
    it runs from one top-level module call to the next. Each method returns the length of the step
    that has just ended, if one has."""

    def __init__(self) -> None:
        self._optimizer: int | None = None
        self._began: float | None = None
        self._calls = self._usual_calls = 0

    def restart(self) -> None:
        self._began = None

    def note_call(self) -> float | None:
        self._calls += 1
        return self._lap() if self._optimizer is None else None

    def note_update(self, optimizer: object) -> float | None:
        if self._optimizer is None:
            self._optimizer = id(optimizer)
        if self._optimizer != id(optimizer):
            return None
        # A step with extra work, such as an evaluation, would look slow, so it is not reported.
        is_usual = self._calls == self._usual_calls
        self._usual_calls, self._calls = self._calls, 0
        seconds = self._lap()
        return seconds if is_usual else None

    def _lap(self) -> float | None:
        now = time.monotonic()
        began, self._began = self._began, now
        return None if began is None or began > now else now - began  # threads may race
