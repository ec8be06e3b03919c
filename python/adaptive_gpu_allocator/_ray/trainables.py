"""Tune's Trainable classes, in two halves.

Tune's own methods run in the worker, and keep the counters and the checkpoints. The methods that a
user writes run in the job.
"""

import copy
import os
from typing import Any, ClassVar

from ray.tune import Trainable

from . import in_job
from .handle_table import ByReference
from .job import Job
from .options import Options
from .payloads import Pickled

_TUNES_METHODS = ("train", "save", "restore", "reset", "stop")
_WORKER_ATTRIBUTES = (
    "iteration",
    "training_iteration",
    "logdir",
    "trial_id",
    "trial_name",
    "trial_resources",
)


class _WorkerAttribute:
    """An attribute of the worker's half, unless the user's class sets one of that name."""

    def __init__(self, worker_half: Any, name: str) -> None:
        self._worker_half, self._name = worker_half, name

    def __get__(self, instance: Any, _owner: Any = None) -> Any:
        return self if instance is None else getattr(self._worker_half, self._name)


def _create(pickled: Pickled, worker_half: Any, config: Any, parameters: dict[str, Any]) -> None:
    """Runs in the job. Gives the user's class a base that reads the worker's attributes."""

    def initialise(self: Any, config: Any = None, *_arguments: Any, **_keywords: Any) -> None:
        self.config = config or {}
        self.setup(copy.deepcopy(self.config), **parameters)

    attributes = {
        name: _WorkerAttribute(worker_half, name)
        for name in (*_WORKER_ATTRIBUTES, *(f"_{name}" for name in _WORKER_ATTRIBUTES))
    }
    job_half = type("JobHalf", (Trainable,), {"__init__": initialise, **attributes})
    user_class = pickled.open()
    in_job.set_instance(type(user_class.__name__, (user_class, job_half), {})(config))


def _reset(config: Any, folder: str) -> Any:
    """Runs in the job, for the next trial."""
    os.chdir(folder)
    in_job.call("__setattr__", "config", config)
    return in_job.call("reset_config", config)


class _WorkerHalf(Trainable):
    pickled: ClassVar[Pickled]
    options: ClassVar[Options]

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        return cls.pickled.open().default_resource_request(config)

    def setup(self, config: Any, **parameters: Any) -> None:
        self._job = Job(type(self).__name__, self.options)
        try:
            self._job.call(_create, self.pickled, ByReference(self), config, parameters)
        except BaseException:
            self._job.close()
            raise

    def step(self) -> Any:
        return self._job.call(in_job.call, "step")

    def save_checkpoint(self, checkpoint_dir: str) -> Any:
        return self._job.call(in_job.call, "save_checkpoint", checkpoint_dir)

    def load_checkpoint(self, checkpoint: Any) -> Any:
        return self._job.call(in_job.call, "load_checkpoint", checkpoint)

    def reset_config(self, new_config: Any) -> Any:
        return self._job.call(_reset, new_config, os.getcwd())  # noqa: PTH109

    def log_result(self, result: Any) -> Any:
        return self._job.call(in_job.call, "log_result", result)

    def _export_model(self, export_formats: list[str], export_dir: str) -> Any:
        return self._job.call(in_job.call, "_export_model", export_formats, export_dir)

    def cleanup(self) -> None:
        try:
            if not self._job.has_ended:
                self._job.call(in_job.call, "cleanup")
        finally:
            self._job.close()


def wrap(user_class: type, options: Options) -> type:
    for name in _TUNES_METHODS:
        if getattr(user_class, name) is not getattr(Trainable, name):
            raise TypeError(
                f"{user_class.__name__} overrides Trainable.{name}(), which with_adaptive_gpu "
                "cannot run; use setup, step, save_checkpoint, load_checkpoint, reset_config and "
                "cleanup"
            )
    members = {
        "pickled": Pickled(user_class),
        "options": options,
        "__module__": user_class.__module__,
    }
    return type(user_class.__name__, (_WorkerHalf,), members)
