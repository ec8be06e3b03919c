"""What a job keeps between its worker's calls. These functions run in the job."""

from collections.abc import Iterator
from typing import Any

from .payloads import Pickled

_instance: Any = None
_generators: dict[object, Iterator[Any]] = {}


def set_instance(instance: Any) -> None:
    global _instance
    _instance = instance


def load(pickled: Pickled) -> None:
    set_instance(pickled.open())


def construct(pickled: Pickled, /, *arguments: Any, **keywords: Any) -> None:
    set_instance(pickled.open()(*arguments, **keywords))


def call(method: str, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(_instance, method)(*arguments, **keywords)


def begin(key: object, method: str, /, *arguments: Any, **keywords: Any) -> None:
    _generators[key] = call(method, *arguments, **keywords)


def advance(key: object) -> list[Any]:
    """The generator's next value, or none at its end."""
    generator = _generators.pop(key)
    for value in generator:
        _generators[key] = generator
        return [value]
    return []
