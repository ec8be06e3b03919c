"""The worker's end of its channels. Ray's handles stay in a table here; the job gets numbers."""

import itertools
from multiprocessing.connection import Connection
from typing import Any

import ray
from ray.actor import ActorHandle

from .channels import Channel
from .payloads import Handle, Payload, unpack_on_host


class ByReference(Handle):
    """Keeps any object in the worker. The job gets a proxy for it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def attribute(owner: Any, name: str) -> Any:
    value = getattr(owner, name)
    return ByReference(value) if callable(value) else value


def invoke(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


class HandleTable:
    """Keeps each handle, and the object behind it, alive until the job drops its proxy."""

    def __init__(self) -> None:
        self.handles: dict[int, Any] = {}
        self._numbers = itertools.count()

    def add(self, handle: Any) -> tuple[int, type, object]:
        """Returns the handle's number, the class that its proxy imitates, and a key for `==`."""
        number = next(self._numbers)
        value = self.handles[number] = handle.value if isinstance(handle, ByReference) else handle
        if isinstance(value, ray.ObjectRef):
            return number, ray.ObjectRef, value.hex()
        if isinstance(value, ActorHandle):
            return number, ActorHandle, value._actor_id.hex()
        return number, Handle, id(value)


class WorkerChannel(Channel):
    def __init__(self, connection: Connection, table: HandleTable) -> None:
        super().__init__(connection)
        self._table = table

    def send(self, payload: Payload) -> None:
        self.connection.send([self._table.add(handle) for handle in payload.handles])
        self.connection.send_bytes(payload.data)

    def receive(self) -> Payload:
        numbers, dropped = self.connection.recv()
        handles = [self._table.handles[number] for number in numbers]
        for number in dropped:
            del self._table.handles[number]
        return Payload(self.connection.recv_bytes(), handles)

    def open(self, payload: Payload) -> Any:
        return unpack_on_host(payload)
