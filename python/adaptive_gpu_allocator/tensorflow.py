"""Keras 3 in restart mode: training starts on the CPU, and goes on in a second run on a GPU."""

import inspect
import operator
import random
import sys
from typing import Any

import keras  # type: ignore[import-untyped]
import numpy as np
from keras.src import models as _models  # type: ignore[import-untyped]

from . import _variables
from ._keras import state
from ._keras.fitting import Fitting
from ._keras.restart import Checkpoint, run
from .adaptive_gpu_allocator import ReleasePolicy

__all__ = ["TFModel", "TensorflowAdaptiveGPUAllocator"]


class TFModel(keras.Model):  # type: ignore[misc]
    """A keras.Model whose fit() goes on where it was after `agarun --restartable` reruns it."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        is_functional = cls is TFModel and _models.model.functional_init_arguments(args, kwargs)
        return super().__new__(_Functional if is_functional else cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not _models.model.functional_init_arguments(args, kwargs):
            super().__init__(*args, **kwargs)
            return
        # Keras would change the base of TFModel itself, and so of every other subclass.
        for kind in type(self).__mro__:
            if TFModel in kind.__bases__:
                kind.__bases__ = tuple(_Functional if b is TFModel else b for b in kind.__bases__)
        _models.Functional.__init__(self, *args, **kwargs)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """As keras.Model.fit(). The History has the epochs of both runs."""
        # Inside another training, the outer one saves the progress.
        if not run.is_restartable or run.trainings:
            return super().fit(*args, **kwargs)
        given = inspect.signature(super().fit).bind(*args, **kwargs).arguments
        fitting = Fitting(given.get("callbacks"), given.get("verbose", "auto"))
        try:
            return super().fit(**{**given, "callbacks": [fitting], "verbose": 0})
        except BaseException:
            run.stay()
            raise
        finally:
            fitting.stop_skipping()
            run.end(fitting)


class _Functional(_models.Functional, TFModel):  # type: ignore[misc]
    """What TFModel(inputs, outputs) makes."""


# Saved files name the class, and should load where there is no AGA.
_Functional.__name__ = _Functional.__qualname__ = "Functional"
_Functional.__module__ = _models.Functional.__module__


class TensorflowAdaptiveGPUAllocator:
    """Restarts for a training loop of the program's own, which goes on from `start_epoch`.

    With `device` "cpu" the program never leaves for a GPU.
    """

    def __init__(
        self, model: Any = None, optimizer: Any = None, scheduler: Any = None, device: str = "any"
    ) -> None:
        self._loop = _Loop(model, optimizer, scheduler)
        self._in_section = False
        stays = _variables.parse_request(device) == "cpu"
        # The second run skips a part of the outer training, and would miscount those within it.
        is_nested = any(not isinstance(each, _Loop) or each.has_begun for each in run.trainings)
        if run.is_restartable and not is_nested:
            self._loop.restore(run.begin(self._loop))
        self._may_leave = self._loop in run.trainings and not stays
        self.start_epoch, self._start_batch = self._loop.epoch, self._loop.batch

    @property
    def start_batch(self) -> int:
        """The batches of `start_epoch` that are done. Reading it allows restarts within epochs."""
        self._loop.skips_batches = True
        return self._start_batch

    def update_state_dict(
        self, epoch_count: int, batch_count: int = 0, completed: bool = False
    ) -> None:
        """Records that `batch_count` batches of epoch `epoch_count` are done, or all of them."""
        epoch, batch = operator.index(epoch_count), operator.index(batch_count)
        self._loop.set_position(*((epoch + 1, 0) if completed else (epoch, batch)))

    def on_device_begin(self) -> None:
        """Begins a section. If a GPU is reserved, saves and raises SystemExit instead."""
        if self._in_section:
            raise RuntimeError("a section is open already; call on_device_end() first")
        self._loop.finish_restoring()
        if self._may_leave and run.wants_to_leave():
            self._loop.leave_if_possible()
        self._loop.note_section()
        self._in_section = True

    def on_device_end(
        self, no_release: bool = False, release_policy: ReleasePolicy = ReleasePolicy.RELEASE
    ) -> None:
        """Ends the section. TensorFlow cannot give a GPU back, so the job always keeps it."""
        if not self._in_section:
            raise RuntimeError("no section is open; call on_device_begin() first")
        self._in_section = False

    def finalize(self) -> None:
        """Ends the training, which a second run then skips."""
        self._in_section = False
        self._loop.set_finished()
        run.end(self._loop)


class _Loop:
    """An allocator's position and state."""

    def __init__(self, model: Any, optimizer: Any, scheduler: Any) -> None:
        self._model, self._scheduler = model, scheduler
        self._optimizer: Any = optimizer or getattr(model, "optimizer", None)
        self._to_restore_again: Checkpoint | None = None
        self._is_leaving = False
        self.has_begun = self.skips_batches = False
        self.set_position(0, 0)

    def set_position(self, epoch: int, batch: int) -> None:
        self.epoch, self.batch = epoch, batch
        self._steps_at_position: int | None = self._steps()

    def set_finished(self) -> None:
        """A loop that stopped early must not get further in the second run."""
        if self._steps_at_position == self._steps() and (self.epoch or self.batch):
            self.set_position(sys.maxsize, 0)

    def note_section(self) -> None:
        self.has_begun, self._steps_at_position = True, None

    def is_resumable(self) -> bool:
        is_at_position = self._steps_at_position == self._steps()
        return (
            is_at_position
            and (self.skips_batches or not self.batch)
            and None not in self._trained()
        )

    def leave_if_possible(self) -> None:
        self._is_leaving = True
        run.leave_if_possible()
        self._is_leaving = False

    def checkpoint(self) -> Checkpoint:
        is_built = self._model is not None and self._model.built
        return {
            "position": (self.epoch, self.batch),
            "build_config": self._model.get_build_config() if is_built else None,
            "trained": self._trained(),
            "variables": state.read(state.variables_of(self._model, self._optimizer)),
            "scheduler": state.read_attributes(self._scheduler),
            "random": (random.getstate(), np.random.get_state()) if self._is_leaving else None,
        }

    def restore(self, saved: Checkpoint | None) -> None:
        if not saved:
            return
        if saved["build_config"] and not self._model.built:
            self._model.build_from_config(saved["build_config"])
        if saved["trained"] and not self._optimizer.built:
            variables = self._model.variables
            self._optimizer.build([variables[index] for index in saved["trained"]])
        self._write(saved)
        self.set_position(*saved["position"])
        self._to_restore_again = saved if saved["random"] else None

    def finish_restoring(self) -> None:
        """Restores again, to undo the set-up that the program repeated after the restart."""
        saved, self._to_restore_again = self._to_restore_again, None
        if saved:
            self._write(saved)
            random.setstate(saved["random"][0])
            np.random.set_state(saved["random"][1])

    def _write(self, saved: Checkpoint) -> None:
        state.write(state.variables_of(self._model, self._optimizer), saved["variables"])
        state.write_attributes(self._scheduler, saved["scheduler"])

    def _steps(self) -> int:
        return 0 if self._optimizer is None else int(self._optimizer.iterations.numpy())

    def _trained(self) -> list[int | None]:
        """Where the optimizer's variables are in the model. None for one that is not saved."""
        variables = [] if self._model is None else self._model.variables
        places = {id(variable): place for place, variable in enumerate(variables)}
        trained = getattr(self._optimizer, "_trainable_variables", [])
        return [places.get(id(variable)) for variable in trained]
