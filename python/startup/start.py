"""Lets a job import adaptive_gpu_allocator anywhere, and starts migration when it imports torch.

This runs in every Python of a job, so it imports nothing, and must parse in any Python 3.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OLDEST_PYTHON = (3, 10)


def read_maps() -> str:
    """What is loaded before PyTorch is the program's own doing."""
    try:
        with open("/proc/self/maps", errors="replace") as maps:  # noqa: PTH123
            return maps.read()
    except OSError:
        return ""


def activate(earlier_maps: str) -> None:
    """If this fails, the program waits for a GPU like any that cannot migrate."""
    try:
        from adaptive_gpu_allocator._automatic import activation
    except ImportError as error:
        sys.stderr.write("aga: this program cannot migrate: " + str(error) + "\n")
    else:
        activation.activate(earlier_maps)


class TorchFinder:
    """Lets the other finders find torch, and wraps the running of what they found."""

    searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        if name != "torch" or self.searching:
            return None
        from importlib.util import find_spec

        self.searching = True
        try:
            spec = find_spec(name)
        finally:
            self.searching = False
        if spec and spec.loader:
            run = spec.loader.exec_module

            def exec_module(module: "Any") -> None:
                maps = read_maps()
                run(module)
                if module.__name__ == "torch" and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    activate(maps)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


# Last, so that a copy in the environment wins. Importing pathlib would slow every start.
sys.path.append(__file__.rsplit("/", 2)[0] + "/python")
may_migrate = os.environ.get("AGA_JOB_ID") and not os.environ.get("AGA_GPU_UUIDS")
if may_migrate and sys.version_info >= OLDEST_PYTHON:
    sys.meta_path.insert(0, TorchFinder())
