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

# Ways to use a device. Each returns which one it really got.
EVERY_DEVICE = """
    def check(result):
        assert result[0] == 0, result[0]
        return result[-1]

    def each(function):
        return [function(device) for device in range(check(driver.cuDeviceGetCount()))]

    def uuid(device):
        return check(driver.cuDeviceGetUuid(device)).bytes.hex()

    def work_in_context(device):
        check(driver.cuCtxPushCurrent(check(driver.cuDevicePrimaryCtxRetain(device))))
        check(driver.cuMemsetD32(check(driver.cuMemAlloc(4)), 7, 1))
        found = int(check(driver.cuCtxGetDevice()))
        check(driver.cuCtxPopCurrent())
        assert check(driver.cuDevicePrimaryCtxGetState(device)) == 1
        check(driver.cuDevicePrimaryCtxRelease(device))
        return found

    def work_in_own_context(device):
        context = check(driver.cuCtxCreate(None, 0, device))
        found = int(check(driver.cuCtxGetDevice()))
        check(driver.cuCtxDestroy(context))
        return found

    def allocate_from_pool(device):
        pool = check(driver.cuDeviceGetDefaultMemPool(device))
        memory = check(driver.cuMemAllocFromPoolAsync(4, pool, 0))
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return check(driver.cuPointerGetAttribute(ordinal, memory))

    def map_memory(device, size=2 << 20):
        kind, rights = driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
        kind.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        rights.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for place in (kind.location, rights.location):
            place.type, place.id = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, device
        memory = check(driver.cuMemCreate(size, kind, 0))
        address = check(driver.cuMemAddressReserve(size, 0, 0, 0))
        check(driver.cuMemMap(address, size, 0, memory, 0))
        check(driver.cuMemSetAccess(address, size, [rights], 1))
        check(driver.cuMemsetD32(address, 7, 1))
        return check(driver.cuMemGetAllocationPropertiesFromHandle(memory)).location.id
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
def test_the_job_waits_for_the_gpu_that_a_library_takes(broker, blockers, start, before, use, name):
    blockers.take_all()
    job = start(broker)
    job(before)
    load_solver(job)
    first, second = job.visible()
    job.send(use)
    wait_in_queue(job)
    if name:
        assert name in reason(job)

    blockers.leave_free(second)
    assert job.status()["gpus"] == []
    blockers.leave_free(first)
    assert job.value() == 0
    job("pending = None")
    wait_until(lambda: job.begin() == "cuda", "PyTorch has followed")
    assert blockers.ever_used() == job.status()["gpus"] == [first]


@pytest.mark.parametrize("use", ["solver.by_runtime(runtime)", rare(BINDINGS)])
def test_the_job_changes_gpus_for_a_library_that_insists_on_device_0(broker, blockers, start, use):
    blockers.take_all()
    job = start(broker)
    job.begin()
    load_solver(job)
    first, second = job.visible()
    blockers.leave_free(second)
    wait_until(lambda: job("step()") == "cuda", "the job has moved")
    weights = job("model.weight.tolist()")

    job.send(use)
    wait_in_queue(job)
    assert job.holds_nothing()
    blockers.leave_free(first)
    assert job.value() == 0
    wait_until(lambda: job("step()") == "cuda", "PyTorch has followed")
    assert job("model.weight.tolist()") == weights
    assert job.status()["gpus"] == [first]


def move_to_second_gpu(job, blockers):
    job.begin()
    second = job.visible()[1]
    blockers.leave_free(second)
    wait_until(lambda: job("step()") == "cuda", "the job has moved")
    return second


@pytest.mark.parametrize(
    "use", ["uuid(0) and 0", rare("solver.by_runtime(runtime)"), rare("keeps_lock.in_thread()")]
)
def test_a_library_gets_the_gpu_that_the_job_cannot_leave(broker, blockers, start, use):
    blockers.take_all()
    job = start(broker)
    second = move_to_second_gpu(job, blockers)
    weights = job("model.weight.data_ptr(); model.weight.tolist()")
    load_solver(job)
    job(EVERY_DEVICE)

    assert job(use) == 0
    assert not job.status()["movable"]
    assert job("each(uuid)") == [second[4:].replace("-", "")] * 2
    for work in ("work_in_context", "work_in_own_context", "allocate_from_pool", "map_memory"):
        assert job(f"each({work})") == [1, 1], work
    assert job("solver.by_runtime(runtime), solver.by_driver()") == [0, 0]
    assert job("step(), model.weight.tolist()") == ["cuda", weights]
    assert blockers.ever_used() == job.status()["gpus"] == [second]


@pytest.mark.full
def test_a_library_that_opens_every_gpu_gets_the_first_one_each_time(broker, blockers, start):
    blockers.take_all()
    job = start(broker)
    job.begin()
    load_solver(job)
    job(EVERY_DEVICE)
    first = job.visible()[0]
    job.send("each(work_in_context)")
    wait_in_queue(job)
    blockers.leave_free(first)
    assert job.value() == [0, 0]
    assert blockers.ever_used() == [first]


@pytest.mark.full
def test_a_library_is_led_out_of_a_context_that_the_job_left_behind(simulate, start):
    broker = simulate("2", "--move-after", "1ms")
    job = start(broker)
    assert job.begin() == "cuda"
    first, second = job.visible()
    urgent = ("agarun", "--hold", "--priority", "high", "--name", "urgent", "cat")
    broker.spawn(*urgent, env={"CUDA_VISIBLE_DEVICES": first})
    wait_until(lambda: job("step(); get_raw_device(model.weight).index") == 1, "the job has moved")
    job("model.weight.data_ptr()")
    load_solver(job)
    assert job("solver.by_runtime(runtime), int(driver.cuCtxGetDevice()[1])") == [0, 1]
    assert job("step()") == "cuda" and job.status()["gpus"] == [second]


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
def test_a_library_can_count_on_pytorchs_context(broker, blockers, start):
    blockers.take_all()
    job = start(broker)
    job("ones = torch.ones(3).cuda(); from cuda.bindings import driver")
    granted = job.visible()[0]
    job.send("driver.cuMemAlloc(8)[0].value, driver.cuMemsetD32(ones.data_ptr(), 0, 2)[0].value")
    wait_in_queue(job)
    blockers.leave_free(granted)
    assert job.value() == [0, 0]
    assert job("ones.tolist()") == [0, 0, 1]


@pytest.mark.parametrize(
    "use",
    [
        "int(driver.cuCtxGetCurrent()[1]) == 0",
        rare("driver.cuStreamCreate(0)[0].value"),
        rare("driver.cuEventCreate(0)[0].value"),
        rare("driver.cuMemGetInfo()[0].value"),
        rare("driver.cuCtxSynchronize()[0].value"),
    ],
)
def test_a_library_waits_for_pytorchs_context_whatever_its_first_call(broker, blockers, start, use):
    blockers.take_all()
    job = start(broker)
    job("ones = torch.ones(3).cuda(); from cuda.bindings import driver")
    granted = job.visible()[0]
    job.send(use)
    wait_in_queue(job)
    blockers.leave_free(granted)
    assert not job.value()
    assert job("int(driver.cuCtxGetDevice()[1]), where(ones)") == [0, "cuda"]
    assert job("driver.cuCtxSetCurrent(0); int(driver.cuCtxGetCurrent()[1])") == 0


@pytest.mark.full
def test_a_job_that_must_stay_takes_the_gpu_that_a_loaded_library_will(broker, blockers, start):
    blockers.take_all()
    job = start(broker)
    job.begin()
    load_solver(job)
    first, second = job.visible()
    job.send("model.bias.data_ptr(); solver.by_driver()")
    wait_in_queue(job)
    blockers.leave_free(second)
    blockers.leave_free(first)
    assert job.value() == 0
    assert blockers.ever_used() == [first]


@pytest.mark.full
def test_a_wait_inside_a_library_ends_on_ctrl_c_and_after_max_wait(broker, blockers, start):
    blockers.take_all()
    job = start(broker, "--max-wait", "3s")
    job.begin()
    load_solver(job)
    job.send("solver.by_driver(); step()")
    wait_in_queue(job)
    os.kill(job.pid, signal.SIGINT)
    assert job.answer()["error"].startswith("KeyboardInterrupt")
    job.send("solver.by_driver()")
    assert job.process.wait(60) == os.EX_TEMPFAIL


def test_what_is_only_loaded_makes_no_job_wait(broker, blockers, start):
    source = 'const char code[] __attribute__((section(".nv_fatbin"))) = "kernel";'
    command = ["cc", "-shared", "-xc", "-", "-o", broker.folder / "kernels.so"]
    subprocess.run(command, input=source, text=True, check=True)
    (broker.folder / "kernel.py").write_text(KERNEL)
    (broker.folder / "cupy.py").write_text("import ctypes; ctypes.CDLL('./kernels.so')")
    bridge = broker.folder / "jax/_src/xla_bridge.py"
    bridge.parent.mkdir(parents=True)
    bridge.write_text(JAX_BRIDGE)
    (broker.folder / "jax_cuda12_plugin.py").touch()
    blockers.take_all()
    job = start(broker, first="import sys; sys.path.insert(0, ''); import cupy")
    assert job.begin() == "cpu"
    load_solver(job)
    job("import kernel; from jax._src import xla_bridge; torch.ops.load_library('kernels.so')")
    assert job("driver.cuInit(0)[0].value, step()") == [0, "cpu"]

    granted = job.visible()[0]
    job.send("xla_bridge.backends()")
    wait_in_queue(job)
    assert "JAX" in reason(job)
    blockers.leave_free(granted)
    assert job.value() == {"cuda": [0]}
    assert blockers.ever_used() == [granted]


@pytest.mark.full
def test_a_tensorflow_without_cuda_makes_no_job_wait(broker, blockers, start):
    blockers.take_all()
    job = start(broker)
    job("import tensorflow as tf")
    assert job.begin() == "cpu"
    assert job("int(tf.constant(2) * 3), step()") == [6, "cpu"]


@pytest.mark.full
def test_tensorflow_waits_when_it_first_computes_and_is_told_its_gpu(broker, blockers, start):
    blockers.take_all()
    job = start(broker, first=TENSORFLOW_FOR_GPUS)
    assert job.begin() == "cpu"
    assert job("import tensorflow as tf; tf.io.gfile.exists('.'), step()") == [True, "cpu"]

    granted = job.visible()[1]
    job.send("int(tf.constant(2) * 3), context.context().config.gpu_options.visible_device_list")
    wait_in_queue(job)
    assert "TensorFlow" in reason(job)
    blockers.leave_free(granted)
    assert job.value() == [6, "1"]
