"""Calls between a worker and its job. A channel carries calls one way, and answers back."""

from multiprocessing.connection import Connection
from typing import Any

from .payloads import Failure, Payload, pack


class Channel:
    """One end of a channel. Each subclass says how a payload's handles cross.

    A call is a payload that holds a function, its arguments and its keywords.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def send(self, payload: Payload) -> None:
        raise NotImplementedError

    def receive(self) -> Payload:
        raise NotImplementedError

    def open(self, payload: Payload) -> Any:
        raise NotImplementedError

    def result_in(self, answer: Payload) -> Any:
        result = self.open(answer)
        if type(result) is Failure:
            raise result.rebuild(self.open)
        return result

    def answer(self, call: Payload) -> None:
        try:
            function, arguments, keywords = self.open(call)
            answer = pack(function(*arguments, **keywords))
        except BaseException as error:  # such as the SystemExit by which Tune ends a trial
            answer = pack(Failure(error))
        self.send(answer)
