"""GPU libraries that know nothing of PyTorch or of AGA, and are first used late."""

import subprocess

import pytest

from harness.product import PREFIX

# Like most, it takes device 0.
SOLVER = """
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int);
int solve(void)
{
    void *context;
    return cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, 0);
}
"""

LOAD = "import ctypes; solver = ctypes.CDLL('./solver.so')"
BACKWARD = "torch.ones(1, requires_grad=True).sum().backward()"

# What each would be told is kept in `told`.
JAX = """
class config:
    def update(name, value):
        config.told = {"jax_cuda_visible_devices": int(value)}[name]
"""
TENSORFLOW = """
class config:
    def list_physical_devices(kind):
        return [0, 1]

    def set_visible_devices(device, kind):
        config.told = device
"""


@pytest.mark.parametrize(
    ("first", "before", "use"),
    [
        (None, "model = nn.Linear(4, 4).cuda(); pending = model.weight.exp()", LOAD),
        pytest.param(None, BACKWARD, LOAD, marks=pytest.mark.full),
        pytest.param(LOAD, "None", BACKWARD, marks=pytest.mark.full),
    ],
    ids=["on the stand-in", "after backward", "loaded before torch"],
)
def test_the_job_waits_for_the_gpu_that_a_library_will_take(
    broker, gate, start, first, before, use
):
    driver = PREFIX / "lib/aga/sim/libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", driver, "-o", "solver.so"]
    subprocess.run(command, input=SOLVER, text=True, check=True, cwd=broker.folder)
    gate.close()
    job = start(broker, first=first)
    job(before)
    in_order = job.visible()
    job.send(f"{use}; solver.solve()")
    job.wait_until_said("aga: waiting")
    assert [line for line in job.said() if "it loads the GPU library" in line]

    gate.leave_free(in_order[1])
    if first is None:  # the driver's order is fixed by now
        assert job.status()["gpus"] == []
        gate.leave_free(in_order[0])
    assert job.value() == 0
    assert gate.ever_used() == job.status()["gpus"]


def test_jax_and_tensorflow_are_told_which_gpu_is_the_jobs(broker, gate, start):
    (broker.folder / "jax.py").write_text(JAX)
    (broker.folder / "tensorflow.py").write_text(TENSORFLOW)
    job = start(broker)
    gate.leave_free(job.visible()[1])
    job(f"sys.path.insert(0, ''); {BACKWARD}; import jax, tensorflow")
    assert job("jax.config.told, tensorflow.config.told") == [1, 1]
