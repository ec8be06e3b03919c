"""Functions and classes that look to Ray like the user's, and run the user's in a job."""

import contextlib
import inspect
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray.actor import ActorClass
from ray.remote_function import RemoteFunction

from .._notices import say
from . import in_job, trials
from .handle_table import ByReference
from .job import Job
from .node import JobError
from .options import Options
from .payloads import Pickled

_JOB = "_aga_job"
_SHUTDOWN = "__ray_shutdown__"
_SELF = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)


def wrap(target: Any, options: Options) -> Any:
    if isinstance(target, (RemoteFunction, ActorClass)):
        raise TypeError("this is remote already; write ray.remote(with_adaptive_gpu(...))")
    if not callable(target):
        raise TypeError(f"with_adaptive_gpu takes a function or a class, not {target!r}")
    if not inspect.isclass(target):
        return _wrap_function(target, options)
    # Tune is slow to import, and a plain actor does not need it installed.
    if trials.TUNE in sys.modules and issubclass(target, sys.modules[trials.TUNE].Trainable):
        from . import trainables

        return trainables.wrap(target, options)
    return _wrap_actor(target, options)


def _name_of(target: Any) -> str:
    return str(getattr(target, "__name__", None) or type(target).__name__)


def _copy_metadata(wrapper: Any, original: Any, lacks_self: bool = False) -> Any:
    """As functools.wraps, but keeps no reference to the original, or to its annotations."""
    if inspect.iscoroutinefunction(original) or inspect.isasyncgenfunction(original):
        raise TypeError(f"{_name_of(original)} is async, which with_adaptive_gpu cannot run")
    wrapper.__name__ = wrapper.__qualname__ = _name_of(original)
    wrapper.__module__, wrapper.__doc__ = original.__module__, original.__doc__
    # Where ray.method and tune.with_resources leave their settings.
    settings = getattr(original, "__dict__", {}).items()
    vars(wrapper).update((k, v) for k, v in settings if k.startswith(("__ray", "_resources")))
    with contextlib.suppress(ValueError):  # a built-in may have no signature
        parameters = inspect.signature(original).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in parameters]
        wrapper.__signature__ = inspect.Signature([_SELF] * lacks_self + bare)
    return wrapper


def _generate(job: Job, method: str, /, *arguments: Any, **keywords: Any) -> Iterator[Any]:
    key = uuid.uuid4()
    job.call(in_job.begin, key, method, *arguments, **keywords)
    while values := job.call(in_job.advance, key):
        yield values[0]


@contextlib.contextmanager
def _job_for(pickled: Pickled, name: str, options: Options) -> Iterator[Job]:
    """For one call of a function, which may be a trial."""
    with contextlib.closing(Job(name, options)) as job:
        if session := trials.find_session():
            job.call(trials.join, ByReference(session))
        job.call(in_job.load, pickled)
        yield job


def _wrap_function(function: Callable[..., Any], options: Options) -> Any:
    pickled, name = Pickled(function), _name_of(function)

    def run(*arguments: Any, **keywords: Any) -> Any:
        with _job_for(pickled, name, options) as job:
            return job.call(in_job.call, "__call__", *arguments, **keywords)

    def generate(*arguments: Any, **keywords: Any) -> Iterator[Any]:
        with _job_for(pickled, name, options) as job:
            yield from _generate(job, "__call__", *arguments, **keywords)

    return _copy_metadata(generate if inspect.isgeneratorfunction(function) else run, function)


@contextlib.contextmanager
def _job_of(instance: Any) -> Iterator[Job]:
    """An actor that has lost its job has lost its state. It dies, so that Ray can restart it."""
    job: Job = getattr(instance, _JOB)
    try:
        yield job
    except JobError as error:
        if job.has_ended and ray.is_initialized() and ray.get_runtime_context().get_actor_id():
            say(str(error))
            os._exit(1)
        raise


def _wrap_method(actor: type, name: str) -> Any:
    def run(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        with _job_of(self) as job:
            return job.call(in_job.call, name, *arguments, **keywords)

    def generate(self: Any, /, *arguments: Any, **keywords: Any) -> Iterator[Any]:
        with _job_of(self) as job:
            yield from _generate(job, name, *arguments, **keywords)

    method = getattr(actor, name)
    lacks_self = isinstance(inspect.getattr_static(actor, name), (staticmethod, classmethod))
    return _copy_metadata(
        generate if inspect.isgeneratorfunction(method) else run, method, lacks_self
    )


def _wrap_actor(actor: Any, options: Options) -> type:
    pickled, name, has_shutdown = Pickled(actor), _name_of(actor), hasattr(actor, _SHUTDOWN)

    def construct(self: Any, /, *arguments: Any, **keywords: Any) -> None:
        job = Job(name, options)
        try:
            job.call(in_job.construct, pickled, *arguments, **keywords)
        except BaseException:
            job.close()
            raise
        setattr(self, _JOB, job)

    def shut_down(self: Any) -> None:
        """Lets the job exit normally. Otherwise the worker's exit would kill it."""
        if job := getattr(self, _JOB, None):
            with contextlib.closing(job):
                if has_shutdown and not job.has_ended:
                    job.call(in_job.call, _SHUTDOWN)

    members = {"__module__": actor.__module__, "__doc__": actor.__doc__}
    members |= {"__init__": construct, _SHUTDOWN: shut_down}
    if inspect.isfunction(actor.__init__):
        _copy_metadata(construct, actor.__init__)
    for method, value in inspect.getmembers(actor):
        is_ordinary = not method.startswith("__") or method == "__call__"
        if is_ordinary and (inspect.isfunction(value) or inspect.ismethod(value)):
            members[method] = _wrap_method(actor, method)
    return type(name, (), members)
