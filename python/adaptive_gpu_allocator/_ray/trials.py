"""Makes a job part of its worker's trial.

Importing Tune takes seconds. To save them, a job gets the `Tune` object below in place of the
module, and a function that only reports never imports Tune.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

TUNE = "ray.tune"
# cloudpickle imports the second module for any function that names the first.
DEFERRED = (TUNE, "ray.tune.tune")
# tune.report, get_checkpoint and get_context all go through the one object that this module has.
_SESSIONS = "ray.train._internal.session"

_session: Any = None  # in a job, a proxy


def find_session() -> Any:
    """The worker's Tune session, or None outside a trial."""
    return sys.modules[_SESSIONS].get_session() if _SESSIONS in sys.modules else None


def join(session: Any) -> None:
    global _session
    _session = session
    if _SESSIONS in sys.modules:
        _share_session(sys.modules[_SESSIONS])
    else:
        sys.meta_path.insert(0, _SessionFinder())


def _share_session(module: Any) -> None:
    module._session = _session


class _SessionFinder:
    def find_spec(self, name: str, path: Any = None, _target: Any = None, /) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _SESSIONS else None
        if spec and spec.loader:
            run = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                run(module)
                _share_session(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


class Tune:
    """Stands for the module, and imports it when more than `report` is wanted."""

    def __getattr__(self, name: str) -> Any:
        if name == "report" and _session and TUNE not in sys.modules:
            return _session.report
        return getattr(importlib.import_module(TUNE), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(importlib.import_module(TUNE), name, value)
