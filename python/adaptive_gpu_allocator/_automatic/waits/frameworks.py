"""TensorFlow and JAX, which open every GPU that the driver shows when they first compute.

Just before that, the job waits for any GPU, and tells the framework to open only that one.
"""

import pkgutil
import sys
from types import ModuleType
from typing import Any

from ..._pytorch.patching import Function, Patches
from ..job.job import Job


def _watch_tensorflow(patches: Patches, job: Job, tensorflow: ModuleType) -> None:
    if not _is_built_with_cuda():
        return
    context = sys.modules["tensorflow.python.eager.context"]
    session = sys.modules["tensorflow.python.client.session"]
    patches.wrap(context.Context, "ensure_initialized", _start_tensorflow, job)
    patches.wrap(context.Context, "set_visible_devices", _choose_devices, job)
    patches.wrap(session.BaseSession, "__init__", _start_session, job)


def _is_built_with_cuda() -> bool:
    build = sys.modules.get("tensorflow.python.platform.build_info")
    return bool(build and build.build_info.get("is_cuda_build"))


def _choose_devices(
    job: Job, original: Function, context: Any, devices: Any, device_type: str | None = None
) -> None:
    """A program that only reads data with TensorFlow hides the GPUs, which starts the driver."""
    if not devices and not job.is_retired:
        job.prepare_for_driver()
    original(context, devices, device_type)


def _start_tensorflow(job: Job, original: Function, context: Any) -> None:
    if not context._initialized:
        _keep_tensorflow_to_gpu(job, context)
    original(context)


def _start_session(
    job: Job, original: Function, self: Any, target: str = "", graph: Any = None, config: Any = None
) -> None:
    """A session with a configuration of its own ignores the context's."""
    context = sys.modules["tensorflow.python.eager.context"].context()
    if config is None and not context._initialized:
        _keep_tensorflow_to_gpu(job, context)
    elif config is not None and config.device_count.get("GPU", 1) and _demand(job, "TensorFlow"):
        options = config.gpu_options
        options.visible_device_list = str(_ordinal(job))
    original(self, target, graph, config)


def _keep_tensorflow_to_gpu(job: Job, context: Any) -> None:
    is_undecided = context._physical_devices is None
    if (is_undecided or context.get_visible_devices("GPU")) and _demand(job, "TensorFlow"):
        gpus = context.list_physical_devices("GPU")
        if len(gpus) > 1:
            context.set_visible_devices(gpus[_ordinal(job)], "GPU")


def _watch_jax(patches: Patches, job: Job, bridge: ModuleType) -> None:
    patches.wrap(bridge, "backends", _start_jax, job, bridge)


def _start_jax(job: Job, bridge: ModuleType, original: Function) -> Any:
    config = bridge.config.config
    if not bridge._backends and _jax_uses_cuda(config.jax_platforms) and _demand(job, "JAX"):
        config.update("jax_cuda_visible_devices", str(_ordinal(job)))
    return original()


def _jax_uses_cuda(platforms: str | None) -> bool:
    if platforms and not {"cuda", "gpu"}.intersection(platforms.split(",")):
        return False
    return any(module.name.startswith("jax_cuda") for module in pkgutil.iter_modules())


def _demand(job: Job, name: str) -> bool:
    if job.is_retired or not job.can_get_gpu:
        return False
    job.demand(f"it computes with {name}")
    return True


def _ordinal(job: Job) -> int:
    return job.granted.index if job.granted else 0


WATCHERS = {"tensorflow": _watch_tensorflow, "jax._src.xla_bridge": _watch_jax}
