"""A Tune sweep on two cores and one SIMULATED GPU, beside plain Ray. Exits 1 if ours is over 10%
slower than the best of plain Ray's three settings.

Ray, PyTorch, the broker and all start-up costs are real. A step's length is modelled, with the
ratios of "Ten trials on one GPU" in docs/internals/performance.md, which states the assumptions.

An argument gives the trials fewer steps, for a quick try whose figures are mostly start-up.
"""

import argparse
import contextlib
import ctypes
import logging
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ray
from ray import tune

from adaptive_gpu_allocator.ray import with_adaptive_gpu

TRIALS, STEPS, STEPS_PER_REPORT = 4, 100, 10
ISOLATED = "--isolated"
GPU_STEP_SECONDS = 0.1
SPEED_UP = 181 / 86.7  # of the GPU over a core
SHARING_GAIN = 1.37  # a trial alone leaves the GPU idle while it works on the host
TARGET = 1.1

KERNEL_SECONDS = GPU_STEP_SECONDS / SHARING_GAIN
KERNELS = Path(__file__).resolve().parents[1] / "tests/programs/kernels.h"

# With half a core each, four trials do share the GPU.
PLAIN: dict[str, dict[str, float]] = {
    "gpu: 1": {"cpu": 1, "gpu": 1},
    "gpu: 0.25": {"cpu": 0.5, "gpu": 0.25},
    "CPU only": {"cpu": 1},
}


def read_ptx() -> bytes:
    macros = f'#include "{KERNELS}"\nKERNELS_PTX'
    source = subprocess.check_output(["cc", "-E", "-P", "-"], input=macros, text=True)
    return "".join(re.findall(r'"(.*?)"', source)).replace("\\n", "\n").encode()


def load_spin(ptx: bytes) -> Callable[[float], None]:
    """Needs PyTorch's context to be current."""
    cuda, module, kernel = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuModuleLoadData(ctypes.byref(module), ptx) == 0
    assert cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"spin") == 0

    def spin(seconds: float) -> None:
        parameters = ctypes.pointer(ctypes.pointer(ctypes.c_uint64(round(seconds * 1e9))))
        assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None) == 0
        assert cuda.cuCtxSynchronize() == 0

    return spin


def compute(seconds: float) -> None:
    """In CPU time, so that trials which share a core slow each other."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def train(config: dict[str, Any]) -> None:
    import torch

    from adaptive_gpu_allocator.pytorch_automatic import get_raw_device

    model = torch.nn.Linear(8, 1).to(config["device"])
    spin, gpu_steps = None, 0
    for step in range(1, config["steps"] + 1):
        model.zero_grad()
        model(torch.ones(8, device=config["device"])).sum().backward()
        # By hand, since importing torch.optim would take a third of the benchmark's time.
        with torch.no_grad():
            for weights in model.parameters():
                weights.sub_(config["lr"] * weights.grad)
        if get_raw_device(model.weight).type == "cuda":
            spin = spin or load_spin(config["ptx"])
            compute(GPU_STEP_SECONDS - KERNEL_SECONDS)
            spin(KERNEL_SECONDS)
            gpu_steps += 1
        else:
            compute(GPU_STEP_SECONDS * SPEED_UP)
        if step % STEPS_PER_REPORT == 0 or step == config["steps"]:
            tune.report({"gpu_steps": gpu_steps})


def sweep(trainable: Any, device: str, steps: int) -> tuple[float, float]:
    """Returns its seconds, and the part of its steps that ran on the GPU."""
    rates = tune.grid_search([number / 100 for number in range(1, TRIALS + 1)])
    space = {"lr": rates, "device": device, "steps": steps, "ptx": read_ptx()}
    settings = tune.RunConfig(verbose=0, storage_path=os.environ["RAY_TMPDIR"])
    tuner = tune.Tuner(trainable, param_space=space, run_config=settings)
    began = time.monotonic()
    with contextlib.redirect_stdout(None):
        results = tuner.fit()
    seconds = time.monotonic() - began
    assert not results.errors, results.errors
    return seconds, sum(results.get_dataframe()["gpu_steps"]) / (TRIALS * steps)


def sweep_plainly(resources: dict[str, float], steps: int) -> tuple[float, float]:
    trainable = tune.with_resources(lambda config: train(config), resources)
    return sweep(trainable, "cuda" if "gpu" in resources else "cpu", steps)


def show(name: str, seconds: float, on_gpu: float) -> float:
    print(f"{TRIALS} trials, {name} (simulated GPU): {seconds:.1f} s, {on_gpu:.0%} of steps on it")
    return seconds


@contextlib.contextmanager
def node() -> Iterator[None]:
    """Ray, with a broker's simulated GPU in sight of plain trials too."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, contextlib.ExitStack() as endings:
        os.environ.update(HOME=folder, RAY_TMPDIR=folder)
        os.environ["AGA_GPU_ALLOC_SERVER_PORT"] = str(20000 + os.getpid() % 10000)
        start = ["gpu_assigner", "start", "--private", "--simulate", "1x8G", "--state-dir", folder]
        subprocess.check_output(start)
        endings.callback(subprocess.check_output, ["gpu_assigner", "stop"])
        listing = subprocess.check_output('eval "$(gpu_assigner env)"; env -0', shell=True)
        for entry in filter(None, os.fsdecode(listing).split("\0")):
            name, _, os.environ[name] = entry.partition("=")

        endings.callback(ray.shutdown)
        ray.init(
            "local",
            num_cpus=2,
            num_gpus=1,
            object_store_memory=80 << 20,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
        yield


def main(steps: int) -> int:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with node():
        # The first sweep alone has cold caches, and workers that Ray has started ahead. It is a
        # plain one, since the broker would learn from ours.
        sweep_plainly(PLAIN["gpu: 0.25"], 1)
        ours = show("with_adaptive_gpu", *sweep(with_adaptive_gpu(train), "cuda", steps))
        plain = {
            name: show(f"plain Ray, {name}", *sweep_plainly(resources, steps))
            for name, resources in PLAIN.items()
        }
    best = min(plain, key=plain.__getitem__)
    ratio = ours / plain[best]
    verdict = "met" if ratio <= TARGET else "MISSED"
    print(
        f"That sweep (simulated GPU): {ratio:.2f}x the time of {best}; target {TARGET}x {verdict}"
    )
    return 0 if ratio <= TARGET else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", type=int, nargs="?", default=STEPS)
    parser.add_argument(ISOLATED, action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("a trial needs at least one step")
    if arguments.isolated:
        sys.exit(main(arguments.steps))
    # Or every trial would compile PyTorch and Ray again, and that would be most of its time.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Ray gets a network of its own, which has only the loopback interface.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())
    unshare = ["unshare", "--net", *(("--map-current-user", "--keep-caps") if os.geteuid() else ())]
    inside = ["sh", "-ec", 'ip link set lo up; exec "$@"', "-", sys.executable, *sys.argv, ISOLATED]
    os.execvp(unshare[0], unshare + inside)
