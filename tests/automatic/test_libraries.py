"""GPU libraries that know nothing of PyTorch or of AGA make a job wait when they use a GPU."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness.waiting import wait_until

SOLVER = Path(__file__).parent / "programs/solver.c"

LOAD = """
    import ctypes
    from cuda.bindings import driver
    solver, keeps_lock = ctypes.CDLL("./solver.so"), ctypes.PyDLL("./solver.so")
    runtime = f"libcudart.so.{torch.version.cuda.partition('.')[0]}".encode()
"""
BACKWARD = "torch.ones(1, requires_grad=True).sum().backward()"
PENDING = "model = nn.Linear(4, 4).cuda(); pending = model.weight.exp()"
BINDINGS = "driver.cuInit(0)[0] or driver.cuDevicePrimaryCtxRetain(0)[0].value"

KERNEL = """
import triton

@triton.jit
def add_one(pointer):
    pass
"""

# The parts of JAX that AGA meets. It opens the GPUs that it is told to, or else all.
JAX_BRIDGE = """
import types
from cuda.bindings import driver

class Config:
    jax_platforms, jax_cuda_visible_devices = None, "all"
    update = object.__setattr__

config, _backends = types.SimpleNamespace(config=Config()), {}

def backends():
    driver.cuInit(0)
    chosen = config.config.jax_cuda_visible_devices
    devices = range(driver.cuDeviceGetCount()[1]) if chosen == "all" else [int(chosen)]
    _backends["cuda"] = [driver.cuDevicePrimaryCtxRetain(each)[0].value for each in devices]
    return _backends
"""

# The real TensorFlow then takes itself for a build with two GPUs. Nothing is placed on them.
TENSORFLOW_FOR_GPUS = """
    from tensorflow.python.eager import context
    from tensorflow.python.platform import build_info

    build_info.build_info["is_cuda_build"] = True
    names = [f"/physical_device:{each}".encode() for each in ("CPU:0", "GPU:0", "GPU:1")]
    context.pywrap_tfe.TF_ListPhysicalDevices = lambda: names
"""


def rare(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def load_solver(job):
    command = ["cc", "-shared", "-fPIC", "-pthread", SOLVER, "-ldl", "-o", "solver.so"]
    subprocess.run(command, check=True, cwd=job.broker.folder)
    job(LOAD)


def wait_in_queue(job):
    job.broker.wait_for(job.name, "waiting")


def reason(job):
    return next(line for line in job.said() if "only on a GPU" in line)


@pytest.mark.parametrize(
    ("before", "use", "name"),
    [
        (PENDING, "solver.by_runtime(runtime)", "solver.so"),
        rare(PENDING, BINDINGS, "cydriver"),
        rare(BACKWARD, "solver.by_driver()", "solver.so"),
        rare(PENDING, "keeps_lock.in_thread()", None),
    ],
    ids=["runtime", "cuda.bindings", "after backward", "a thread of its own"],
)
def test_the_job_waits_for_the_gpu_that_a_library_takes(broker, gate, start, before, use, name):
    gate.close()
    job = start(broker)
    job(before)
    load_solver(job)
    first, second = job.visible()
    job.send(use)
    wait_in_queue(job)
    if name:
        assert name in reason(job)

    gate.leave_free(second)
    assert job.status()["gpus"] == []
    gate.leave_free(first)
    assert job.value() == 0
    job("pending = None")
    wait_until(lambda: job.begin() == "cuda", "PyTorch has followed")
    assert gate.ever_used() == job.status()["gpus"] == [first]


@pytest.mark.parametrize("use", ["solver.by_runtime(runtime)", rare(BINDINGS)])
def test_the_job_changes_gpus_for_a_library_that_insists_on_device_0(broker, gate, start, use):
    gate.close()
    job = start(broker)
    job.begin()
    load_solver(job)
    first, second = job.visible()
    gate.leave_free(second)
    wait_until(lambda: job("step()") == "cuda", "the job has moved")
    weights = job("model.weight.tolist()")

    job.send(use)
    wait_in_queue(job)
    assert job.holds_nothing()
    gate.leave_free(first)
    assert job.value() == 0
    wait_until(lambda: job("step()") == "cuda", "PyTorch has followed")
    assert job("model.weight.tolist()") == weights
    assert job.status()["gpus"] == [first]


def test_a_job_keeps_its_gpu_only_once_a_library_has_memory_there(simulate, start):
    broker = simulate("1", "--move-after", "1ms")
    job = start(broker)
    load_solver(job)
    assert job.begin() == "cuda" and job.status()["movable"]
    assert job("solver.by_runtime(runtime)") == 0
    assert not job.status()["movable"]


@pytest.mark.full
def test_a_library_keeps_off_the_gpu_that_the_job_has_left(simulate, start):
    broker = simulate("1", "--move-after", "1ms")
    job = start(broker)
    load_solver(job)
    assert job.begin() == "cuda"
    urgent = broker.spawn("agarun", "--hold", "--priority", "high", "--name", "urgent", "cat")
    wait_until(lambda: job("step()") == "cpu", "the job has made way")
    broker.wait_for("urgent", "gpu")

    job.send("solver.by_runtime(runtime)")
    wait_in_queue(job)
    assert job.holds_nothing()
    urgent.communicate()
    assert job.value() == 0


@pytest.mark.full
def test_a_library_can_count_on_pytorchs_context(broker, gate, start):
    gate.close()
    job = start(broker)
    job("ones = torch.ones(3).cuda(); from cuda.bindings import driver")
    granted = job.visible()[0]
    job.send("driver.cuMemAlloc(8)[0].value, driver.cuMemsetD32(ones.data_ptr(), 0, 2)[0].value")
    wait_in_queue(job)
    gate.leave_free(granted)
    assert job.value() == [0, 0]
    assert job("ones.tolist()") == [0, 0, 1]


@pytest.mark.full
def test_a_job_that_must_stay_takes_the_gpu_that_a_loaded_library_will(broker, gate, start):
    gate.close()
    job = start(broker)
    job.begin()
    load_solver(job)
    first, second = job.visible()
    job.send("model.bias.data_ptr(); solver.by_driver()")
    wait_in_queue(job)
    gate.leave_free(second)
    gate.leave_free(first)
    assert job.value() == 0
    assert gate.ever_used() == [first]


@pytest.mark.full
def test_a_wait_inside_a_library_ends_on_ctrl_c_and_after_max_wait(broker, gate, start):
    gate.close()
    job = start(broker, "--max-wait", "3s")
    job.begin()
    load_solver(job)
    job.send("solver.by_driver(); step()")
    wait_in_queue(job)
    os.kill(job.pid, signal.SIGINT)
    assert job.answer()["error"].startswith("KeyboardInterrupt")
    job.send("solver.by_driver()")
    assert job.process.wait(60) == os.EX_TEMPFAIL


def test_what_is_only_loaded_makes_no_job_wait(broker, gate, start):
    source = 'const char code[] __attribute__((section(".nv_fatbin"))) = "kernel";'
    command = ["cc", "-shared", "-xc", "-", "-o", broker.folder / "kernels.so"]
    subprocess.run(command, input=source, text=True, check=True)
    (broker.folder / "kernel.py").write_text(KERNEL)
    (broker.folder / "cupy.py").write_text("import ctypes; ctypes.CDLL('./kernels.so')")
    bridge = broker.folder / "jax/_src/xla_bridge.py"
    bridge.parent.mkdir(parents=True)
    bridge.write_text(JAX_BRIDGE)
    (broker.folder / "jax_cuda12_plugin.py").touch()
    gate.close()
    job = start(broker, first="import sys; sys.path.insert(0, ''); import cupy")
    assert job.begin() == "cpu"
    load_solver(job)
    job("import kernel; from jax._src import xla_bridge; torch.ops.load_library('kernels.so')")
    assert job("driver.cuInit(0)[0].value, step()") == [0, "cpu"]

    granted = job.visible()[0]
    job.send("xla_bridge.backends()")
    wait_in_queue(job)
    assert "JAX" in reason(job)
    gate.leave_free(granted)
    assert job.value() == {"cuda": [0]}
    assert gate.ever_used() == [granted]


@pytest.mark.full
def test_a_tensorflow_without_cuda_makes_no_job_wait(broker, gate, start):
    gate.close()
    job = start(broker)
    job("import tensorflow as tf")
    assert job.begin() == "cpu"
    assert job("int(tf.constant(2) * 3), step()") == [6, "cpu"]


@pytest.mark.full
def test_tensorflow_waits_when_it_first_computes_and_is_told_its_gpu(broker, gate, start):
    gate.close()
    job = start(broker, first=TENSORFLOW_FOR_GPUS)
    assert job.begin() == "cpu"
    assert job("import tensorflow as tf; tf.io.gfile.exists('.'), step()") == [True, "cpu"]

    granted = job.visible()[1]
    job.send("int(tf.constant(2) * 3), context.context().config.gpu_options.visible_device_list")
    wait_in_queue(job)
    assert "TensorFlow" in reason(job)
    gate.leave_free(granted)
    assert job.value() == [6, "1"]
