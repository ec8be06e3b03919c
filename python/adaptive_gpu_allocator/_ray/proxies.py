"""The job's end of its channels. The job is no part of Ray, so its worker calls Ray for it."""

import functools
import os
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import ray
from ray.actor import ActorClass
from ray.remote_function import RemoteFunction

from . import handle_table, payloads, trials
from .channels import Channel
from .payloads import Handle, Payload, pack, unpack

_FORWARDED = (
    "actor.exit_actor",
    "available_resources",
    "cancel",
    "cluster_resources",
    "get",
    "get_actor",
    "get_gpu_ids",
    "get_runtime_context",
    "init",
    "kill",
    "nodes",
    "put",
    "wait",
)

_dropped: list[int] = []  # the numbers of deleted proxies, until the worker is told
_worker: "_Worker"


class Proxy(Handle):
    """Stands for an object in the worker."""

    def __init__(self, number: int, kind: type, identity: object) -> None:
        self._number = number
        self._kind = kind
        self._identity = identity

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For isinstance()."""
        return self._kind

    # A proxy is never copied: deleting either copy would free the worker's handle.

    def __copy__(self) -> "Proxy":
        return self

    def __deepcopy__(self, _memo: object) -> "Proxy":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a job cannot pickle Ray's references and handles; pass them to Ray")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and not name.startswith("__ray"):
            raise AttributeError(name)
        return _worker.call(handle_table.attribute, self, name)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return _worker.call(handle_table.invoke, self, *arguments, **keywords)

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return _worker.call(next, self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Proxy) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __del__(self, drop: Callable[[int], None] = _dropped.append) -> None:
        drop(self._number)


class JobChannel(Channel):
    def send(self, payload: Payload) -> None:
        self.connection.send(([proxy._number for proxy in payload.handles], _take_dropped()))
        self.connection.send_bytes(payload.data)

    def receive(self) -> Payload:
        proxies = [Proxy(*entry) for entry in self.connection.recv()]
        return Payload(self.connection.recv_bytes(), proxies)

    def open(self, payload: Payload) -> Any:
        return unpack(payload)


def _take_dropped() -> list[int]:
    """Other threads may be adding to the list, and taking from it."""
    taken = []
    try:
        while True:
            taken.append(_dropped.pop())
    except IndexError:
        return taken


class _Worker:
    def __init__(self, connection: Connection) -> None:
        self._channel = JobChannel(connection)
        self._lock = threading.Lock()
        self._pid = os.getpid()

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("a forked process cannot call Ray; call it before the fork")
        with self._lock:
            self._channel.send(pack((function, arguments, keywords)))
            answer = self._channel.receive()
        return self._channel.result_in(answer)


def _call_ray(path: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Runs in the worker."""
    function: Any = functools.reduce(getattr, path.split("."), ray)
    return function(*arguments, **keywords)


def _forward(path: str) -> None:
    *modules, name = path.split(".")
    owner = functools.reduce(getattr, modules, ray)
    setattr(owner, name, functools.partial(_worker.call, _call_ray, path))


def _launch_in_worker(remote: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return remote._remote(*arguments, **keywords)


def _launch(remote: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """For a remote function or class that the job has imported or defined."""
    return _worker.call(_launch_in_worker, remote, *arguments, **keywords)


def connect(connection: Connection) -> None:
    global _worker
    _worker = _Worker(connection)
    payloads.is_in_worker = False
    for path in _FORWARDED:
        _forward(path)
    vars(ray).setdefault("tune", trials.Tune())  # until it is imported
    ray.is_initialized = lambda: True  # which also keeps Ray from starting a cluster of its own
    RemoteFunction._remote = ActorClass._remote = _launch  # type: ignore[method-assign]
