"""Uses torch.cuda and torch.accelerator, and tells what kind of answer each use gives."""

import contextlib
import importlib
import inspect
import pkgutil
import threading
import warnings
from functools import partial

import torch
from torch import cuda

from adaptive_gpu_allocator._automatic.cuda import cuda_names
from adaptive_gpu_allocator._automatic.cuda.cuda_names import Kind

warnings.simplefilter("ignore")

# For the parameters that have no default.
ARGUMENTS = {
    "code": 0,
    "count": 8,
    "device": 0,
    "duration": 30,
    "enable": False,
    "iterations": 100,
    "msg": "message",
    "peer_device": 0,
    "range_id": 0,
    "res": 0,
    "seed": 1,
    "buffer_size": -1,
    "value": True,
}
MADE_ARGUMENTS = {
    "new_state": cuda.get_rng_state,
    "new_states": cuda.get_rng_state_all,
    "obj": lambda: torch.ones(1, device="cuda"),
    "stream": cuda.current_stream,
}
# PyTorch would keep these settings, and write files as it exits.
OFF = ("enable", "record_untuned_enable")


def names():
    for package in filter(None, (cuda, getattr(torch, "accelerator", None))):
        for each in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if "._" not in each.name:
                importlib.import_module(each.name)
    return {each.path: each for each in cuda_names.find()}


def unclassified():
    return [path for path, each in names().items() if each.kind is None]


def kind_of(value):
    if isinstance(value, dict):
        return {str(key): kind_of(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, *map(kind_of, value)]
    return value if isinstance(value, bool) else type(value).__name__


def outcome(use, describe=kind_of):
    try:
        return describe(use())
    except Exception as error:
        return f"raises {type(error).__name__}"


def parameters_of(function):
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return {}


def call(each, **given):
    args, kwargs = [False] * (each.name in OFF), {}
    for name, parameter in parameters_of(each.value).items():
        is_needed = parameter.default is parameter.empty and "VAR" not in parameter.kind.name
        if name in given or is_needed:
            value = given.get(name, ARGUMENTS.get(name, print))
            value = MADE_ARGUMENTS[name]() if name in MADE_ARGUMENTS else value
            if parameter.kind is parameter.POSITIONAL_ONLY:
                args.append(value)
            else:
                kwargs[name] = value
    result = each.value(*args, **kwargs)
    if isinstance(result, contextlib.AbstractContextManager):
        with result:
            pass
    if each.name.startswith("register_"):
        result.remove()
    return result


def call_all():
    """Each function that does not wait, and with a bad index too if it takes one."""
    outcomes = {}
    for path, each in names().items():
        if each.kind is not Kind.WAITS and callable(each.value):
            outcomes[path] = outcome(partial(call, each))
            for name in {"device", "device_index"}.intersection(parameters_of(each.value)):
                for index in (0, 3):
                    outcomes[f"{path}({index})"] = outcome(partial(call, each, **{name: index}))
    return outcomes


class OwnStream(cuda.Stream):
    label = "own"


class OwnEvent(cuda.Event):
    def __init__(self, **_):
        self.label = "own"


def inside(context, look):
    with context:
        return look()


def recorded(event, stream=None):
    event.record(stream or cuda.current_stream())
    event.synchronize()
    return event


def make():
    """What a program may keep across moves."""
    return {
        "side": cuda.Stream(),
        "urgent": cuda.Stream(priority=-1),
        "own": OwnStream(),
        "current": cuda.current_stream(),
        "timed": recorded(cuda.Event(enable_timing=True)),
        "untimed": recorded(cuda.Event()),
        "generic": torch.Stream(device="cuda"),
        "generic_timed": timed_generic(),
        "guard": cuda.device(0),
    }


def timed_generic():
    event = torch.Event("cuda", enable_timing=True)
    event.record()
    event.synchronize()
    return event


def ones():
    return torch.ones(2, device="cuda")


USES = """
    type(side) is cuda.Stream, type(timed) is cuda.Event, type(generic) is torch.Stream
    isinstance(side, torch.Stream), isinstance(generic, cuda.Stream), isinstance(side, OwnStream)
    isinstance(timed, torch.Event), issubclass(cuda.Stream, torch.Stream)
    own.label, OwnEvent(enable_timing=True).label, isinstance(own, cuda.Stream)
    side == side, side != urgent, side == current, side == cuda.Stream(), side == 0, side != side
    current == cuda.default_stream() == cuda.current_stream(), current != cuda.default_stream()
    len({side, urgent, own, current, cuda.current_stream()})
    side.device, side.device_index, side.device_type, generic.device, timed.device
    side.priority, urgent.priority, current.priority, cuda.Stream(priority=-9).priority
    cuda.Stream.priority_range(), current.cuda_stream, current.stream_id, repr(current)
    repr(side)[:45], repr(generic)[:45], repr(cuda.Event()), cuda.Event().device
    inside(cuda.stream(side), cuda.current_stream) == side, cuda.current_stream() == current
    inside(cuda.stream(side), lambda: inside(cuda.stream(own), cuda.current_stream)) == own
    inside(cuda.stream(side), cuda.default_stream) == current
    inside(cuda.stream(None), cuda.current_stream) == current
    inside(side, cuda.current_stream) == side, cuda.current_stream() == current
    inside(generic, torch.accelerator.current_stream) == generic
    inside(generic, lambda: ones().sum().item()), inside(guard, lambda: ones().device)
    inside(cuda.stream(urgent), lambda: in_thread(cuda.current_stream)) == current
    torch.accelerator.current_stream() == current, current == torch.accelerator.current_stream()
    torch.accelerator.set_stream(generic), torch.accelerator.current_stream() == generic
    cuda.set_stream(current), torch.accelerator.current_stream() == generic
    side.wait_stream(current), current.wait_stream(side), side.wait_event(timed), timed.wait()
    generic.wait_stream(torch.accelerator.current_stream()), generic.wait_event(generic_timed)
    side.synchronize(), side.query(), generic.synchronize(), generic.query(), timed.query()
    type(side.record_event()).__name__, generic.record_event().device, cuda.Event().query()
    timed.elapsed_time(recorded(cuda.Event(enable_timing=True), side)) > 0
    recorded(cuda.Event(enable_timing=True)).elapsed_time(timed) < 0
    generic_timed.elapsed_time(timed_generic()) > 0
    timed.elapsed_time(untimed)
    timed.elapsed_time(cuda.Event(enable_timing=True))
    generic_timed.elapsed_time(torch.Event(enable_timing=True))
    ones().record_stream(side), ones().record_stream(current), ones().record_stream(generic)
    torch.ones(1).record_stream(side)
    torch.Stream("cpu").device, torch.Event("cpu").device, torch.Event().device
    torch.Stream(device="cuda:3")
    cuda.set_device("cuda")
    cuda.set_device("cpu")
    cuda.set_device(-1), cuda.current_device()
    cuda.set_sync_debug_mode("default"), cuda.get_sync_debug_mode()
    bool(torch.__config__.show()), bool(torch.__config__.parallel_info())
    torch.backends.cudnn.version(), torch.backends.cudnn.is_available()
    torch.backends.cuda.preferred_blas_library(), torch.backends.cuda.preferred_linalg_library()
    torch.backends.cuda.is_built(), torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.cufft_plan_cache.size, torch.backends.cuda.cufft_plan_cache[0].clear()
    torch.backends.cuda.cublas_workspace_size(), torch.backends.cuda.cublaslt_workspace_size()
"""


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def use_all(kept):
    return {
        line.strip(): outcome(partial(eval, line.strip(), globals() | kept), repr)
        for line in USES.strip().splitlines()
    }
