"""Puts PyTorch on the simulated GPUs, if and when it is imported.

Installed as the `start.py` that sitecustomize runs. That is in every Python on a simulated machine,
so until torch is wanted this imports nothing.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

PACKAGE = "aga_sim_torch"


def load_runtime(torch_file: str) -> bool:
    """Loads the runtime that this PyTorch was built for, if the simulator has that one.

    It is loaded globally, so that it wins over the runtime that PyTorch's run path names.
    """
    import ctypes
    import runpy
    from pathlib import Path

    version = Path(torch_file).with_name("version.py")
    cuda = runpy.run_path(str(version)).get("cuda") if version.exists() else None
    runtime = Path(__file__).parent.parent / f"libcudart.so.{str(cuda).partition('.')[0]}"
    if not runtime.exists():
        return False
    ctypes.CDLL(str(runtime), ctypes.RTLD_GLOBAL)
    return True


def register_kernels() -> None:
    """Imports the package by its path, since this folder is not on sys.path."""
    from importlib.util import module_from_spec, spec_from_file_location
    from pathlib import Path

    spec = spec_from_file_location(PACKAGE, Path(__file__).parent / PACKAGE / "__init__.py")
    assert spec and spec.loader
    package = sys.modules[PACKAGE] = module_from_spec(spec)
    spec.loader.exec_module(package)
    package.install()


class TorchFinder:
    """Lets the other finders find torch, and wraps the running of what they found."""

    searching = False

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != "torch" or self.searching or PACKAGE in sys.modules:
            return None
        from importlib.util import find_spec

        self.searching = True
        try:
            spec = find_spec(name)
        finally:
            self.searching = False
        if spec and spec.loader and spec.origin:
            run, origin = spec.loader.exec_module, spec.origin

            def exec_module(module: "ModuleType") -> None:
                is_simulated = load_runtime(origin)
                run(module)
                if is_simulated:
                    register_kernels()

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, TorchFinder())
