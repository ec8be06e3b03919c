"""Replaces functions of other packages, in a way that can be undone."""

import ctypes
import functools
import gc
import inspect
import types
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]

_INHERITED = object()
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


class Patches:
    def __init__(self) -> None:
        self._originals: list[tuple[object, str, object]] = []

    def set(self, owner: object, name: str, value: object) -> None:
        self._originals.append((owner, name, vars(owner).get(name, _INHERITED)))
        _assign(owner, name, value)

    def remove(self, owner: object, name: str) -> None:
        if name in vars(owner):
            self.set(owner, name, _INHERITED)

    def wrap(self, owner: object, name: str, replacement: Function, *first: object) -> None:
        """`replacement` gets `first`, the original, and the call's arguments.

        Raises AttributeError if `owner` has no such name.
        """
        found = inspect.getattr_static(owner, name, None)
        if found is None:
            raise AttributeError(f"{getattr(owner, '__name__', owner)}.{name} is missing")
        takes_class = isinstance(found, (classmethod, types.ClassMethodDescriptorType))
        original = getattr(found, "__func__", found) if takes_class else getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return replacement(*first, original, *args, **kwargs)

        if takes_class:
            self.set(owner, name, classmethod(wrapper))
        else:
            self.set(owner, name, staticmethod(wrapper) if name == "__new__" else wrapper)

    def undo(self) -> None:
        while self._originals:
            _assign(*self._originals.pop())


def _assign(owner: object, name: str, value: object) -> None:
    if isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE:
        _assign_in_c_type(owner, name, value)
    elif value is _INHERITED:
        delattr(owner, name)
    else:
        setattr(owner, name, value)


def _assign_in_c_type(owner: type, name: str, value: object) -> None:
    """Python refuses this, as the type's slots would not be updated. Methods need no slot."""
    (attributes,) = gc.get_referents(vars(owner))
    if value is _INHERITED:
        del attributes[name]
    else:
        attributes[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
