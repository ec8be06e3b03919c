"""A call of fit() that can stop at any batch, and go on in the next run of the program.

A shuffled dataset or a generator cannot be saved. The second run therefore goes through fit() from
its start, and reads the batches of the first without training on them or telling the callbacks.
"""

from typing import Any

import keras  # type: ignore[import-untyped]

from . import state
from .restart import Checkpoint, run

Logs = dict[str, Any] | None


class Fitting(keras.callbacks.History):  # type: ignore[misc]
    """The only callback that Keras sees. It stands in front of the program's own.

    Being a History keeps Keras from adding another, which would record the replayed epochs.
    """

    def __init__(self, callbacks: Any, verbose: Any) -> None:
        super().__init__()
        self._verbose = verbose
        self._is_own_list = not isinstance(callbacks, keras.callbacks.CallbackList)
        self._callbacks = callbacks
        if self._is_own_list:
            self._callbacks = keras.callbacks.CallbackList(
                callbacks, add_history=True, add_progbar=verbose != 0
            )
        self._epoch = 0
        self._events = 0  # beginnings and ends of epochs and batches, which give the position
        self._stopped_at: int | None = None
        self._has_stepped = self._has_ended = False
        self._real_step: Any = None
        self._saved = run.begin(self)  # None once the replay has caught up

    def is_resumable(self) -> bool:
        """False before the first step, when the optimizer has not made its variables yet."""
        return self._has_stepped or self._has_ended

    def checkpoint(self) -> Checkpoint:
        return {
            "events": self._events,
            "stopped_at": self._stopped_at,
            "has_ended": self._has_ended,
            "variables": state.read(state.variables_of(self.model)),
            "callbacks": [state.read_attributes(each) for each in self._stateful_callbacks()],
        }

    def stop_skipping(self) -> None:
        if self._real_step:
            self.model.train_function, self._real_step = self._real_step, None

    # Keras calls the rest.

    def on_train_begin(self, logs: Logs = None) -> None:
        if self._is_own_list:
            self._callbacks.set_model(self.model)
            self._callbacks.set_params({**self.params, "verbose": self._verbose})
        self.model.history = self._find_history()
        self._forward("on_train_begin", logs)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch
        self._pass_safe_point(within_epoch=False)
        self._forward("on_epoch_begin", epoch, logs)
        self._track_stop()

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._pass_safe_point(within_epoch=True)
        self._forward("on_train_batch_begin", batch, logs)
        self._track_stop()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._events += 1
        self._has_stepped = True
        # The first step is a real one, which builds the variables that the checkpoint will fill.
        if self._saved and not self._real_step:
            self._real_step, self.model.train_function = self.model.train_function, self._skip
        self._forward("on_train_batch_end", batch, logs)
        self._track_stop()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._events += 1
        self._forward("on_epoch_end", epoch, logs)
        self._track_stop()

    def on_train_end(self, logs: Logs = None) -> None:
        self._has_ended = True
        self._forward("on_train_end", logs)
        if self._saved and not self._saved["has_ended"]:
            raise RuntimeError(
                "fit() has fewer batches than before the restart; "
                "give it the same data and epochs in every run"
            )
        if self._saved:
            self._restore(self._saved)

    def on_test_begin(self, logs: Logs = None) -> None:
        self._forward("on_test_begin", logs)

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._forward("on_test_batch_begin", batch, logs)

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._forward("on_test_batch_end", batch, logs)

    def on_test_end(self, logs: Logs = None) -> None:
        self._forward("on_test_end", logs)

    def _find_history(self) -> Any:
        kind = keras.callbacks.History
        return next((each for each in self._callbacks.callbacks if isinstance(each, kind)), None)

    def _forward(self, hook: str, *arguments: Any) -> None:
        if not self._saved:
            getattr(self._callbacks, hook)(*arguments)

    def _pass_safe_point(self, within_epoch: bool) -> None:
        self._events += 1
        if self._saved:
            if self._events == self._saved["events"] and not self._saved["has_ended"]:
                self._resume(self._saved, within_epoch)
        elif run.wants_to_leave() and not self.model.stop_training:
            run.leave_if_possible()

    def _track_stop(self) -> None:
        """A replay must end where a callback ended the first run's training."""
        if self._saved:
            self.model.stop_training |= self._events == self._saved["stopped_at"]
        elif self.model.stop_training and self._stopped_at is None:
            self._stopped_at = self._events

    def _skip(self, iterator: Any) -> Logs:
        next(iterator)  # its StopIteration ends the epoch, as that of a real step does
        for _ in range(self.model.steps_per_execution - 1):
            next(iterator, None)
        return {}

    def _resume(self, saved: Checkpoint, within_epoch: bool) -> None:
        """Callbacks open their files and progress bars first, and then get their state back."""
        for callback in self._callbacks.callbacks:
            if isinstance(callback, keras.callbacks.CSVLogger):
                callback.append = True
        self._callbacks.on_train_begin()
        if within_epoch:
            self._callbacks.on_epoch_begin(self._epoch)
        self._restore(saved)

    def _restore(self, saved: Checkpoint) -> None:
        self._saved = None
        self.stop_skipping()
        state.write(state.variables_of(self.model), saved["variables"])
        for callback, values in zip(self._stateful_callbacks(), saved["callbacks"], strict=True):
            state.write_attributes(callback, values)

    def _stateful_callbacks(self) -> list[Any]:
        """Leaves out two loggers, whose attributes describe output that a restart closes."""
        kinds = (keras.callbacks.CSVLogger, keras.callbacks.ProgbarLogger)
        return [each for each in self._callbacks.callbacks if not isinstance(each, kinds)]
