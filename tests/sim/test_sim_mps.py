"""The simulated MPS, started by hand as NVIDIA's manual has it."""

import signal
import tempfile

import pytest

from harness.broker import MIB
from harness.mps import (
    CONTROL,
    LAUNCH_FAILED,
    MPS_ENABLED,
    NOT_READY,
    TERMINATED,
    Client,
    faults,
    pids_on,
)
from harness.waiting import wait_until

NO_DEVICE = 100
LIST = """
import pynvml as n
n.nvmlInit()
gpu = n.nvmlDeviceGetHandleByIndex(1)
for get in n.nvmlDeviceGetComputeRunningProcesses, n.nvmlDeviceGetMPSComputeRunningProcesses:
    print([(process.pid, process.usedGpuMemory) for process in get(gpu)])
"""


class Instance:
    """On GPU 1 of two."""

    def __init__(self, broker, folder, program):
        self.broker, self.program = broker, program
        self.env = {**broker.exports(), "CUDA_MPS_PIPE_DIRECTORY": folder}
        self.clients = []
        broker.output(CONTROL, "-d", env={**self.env, "CUDA_VISIBLE_DEVICES": broker.uuids()[1]})

    def __call__(self, command):
        return self.broker.output(CONTROL, input=command + "\n", env=self.env)

    def client(self, expected=0, **env):
        self.clients.append(self.broker.spawn(self.program, env={**self.env, **env}))
        return Client(self.clients[-1], expected)


@pytest.fixture
def mps(simulate, program):
    with tempfile.TemporaryDirectory() as folder:
        instance = Instance(simulate("2x1G"), folder, program("mps_client"))
        yield instance
        for client in instance.clients:
            client.kill()
        instance("quit")
        assert instance.broker.run(CONTROL, input="quit\n", env=instance.env).returncode == 1


def test_a_client_attaches_or_silently_does_not(mps):
    assert mps("get_server_list") == ""
    inside, outside = mps.client(), mps.client(CUDA_MPS_PIPE_DIRECTORY="/nowhere")
    assert (inside.attribute(MPS_ENABLED), outside.attribute(MPS_ENABLED)) == (1, 0)
    assert mps(f"get_client_list {mps('get_server_list')}") == str(inside.pid)


def test_the_server_numbers_its_gpus_afresh(mps):
    first = mps.client(CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER="PCI_BUS_ID")
    assert first.pid in pids_on(mps.broker, 1)
    mps.client(NO_DEVICE, CUDA_VISIBLE_DEVICES="1", CUDA_DEVICE_ORDER="PCI_BUS_ID")
    mps.client(NO_DEVICE, CUDA_VISIBLE_DEVICES=mps.broker.uuids()[0])


def test_kernels_of_clients_overlap(mps):
    """Taking turns with three others, the short kernel would need four times its length."""
    short, *others = (mps.client() for _ in range(4))
    for other in others:
        other.does("launch 60000")
    times = (int(short.does("launch 100", "synchronize").text) for _ in range(20))
    assert any(ms < 300 for ms in times)


def test_a_client_killed_at_work_harms_the_others(mps):
    victim, killed = mps.client(), mps.client().does("launch 60000")
    killed.process.send_signal(signal.SIGTERM)
    wait_until(lambda: victim("allocate 1") == LAUNCH_FAILED, "the fault has spread")
    assert mps(f"get_server_status {mps('get_server_list')}") == "FAULT"
    mps.client(NOT_READY)
    victim.end()
    mps.client()


def test_one_that_is_terminated_first_or_exits_does_not(mps):
    other, ended, exits = mps.client(), mps.client(), mps.client()
    ended.does("launch 60000").send("synchronize")
    assert mps(f"terminate_client {mps('get_server_list')} {ended.pid}") == "0"
    assert (ended.result(), ended("allocate 1")) == (TERMINATED, TERMINATED)
    ended.process.kill()
    ended.process.wait()
    exits.does("launch 60000").end()
    mps.client()
    assert (other("allocate 1"), faults(mps.broker)) == (0, 0)


def test_nvml_lists_clients_apart_or_charges_them_to_the_server(mps):
    client = mps.client().does("allocate 4")
    server, context = int(mps("get_server_list")), 8 * MIB

    def listed():
        return mps.broker.output("python", "-c", LIST, env=mps.env).splitlines()

    assert listed() == [str([(server, context)]), str([(client.pid, context + 4 * MIB)])]
    mps.broker.sim("set", "hide-mps-clients", "on")
    assert listed() == [str([(server, 2 * context + 4 * MIB)]), "[]"]
