"""Simulated machines, and Python processes that run on them.

A process joins a machine when it starts, so the code under test runs in a worker: this file, run as
a script. `worker.call(function, ...)` runs a test module's function there. A test that uses the
`inside` fixture runs whole in a worker that its module shares, which saves PyTorch's start-up.
"""

import contextlib
import functools
import inspect
import json
import os
import pickle
import runpy
import subprocess
import sys
import time
import traceback
import uuid
from pathlib import Path

SIM = Path(os.environ.get("AGA_TEST_PREFIX", sys.prefix)) / "lib/aga/sim"
CARD = 256 << 20
DEADLINE = 120


class Machine:
    directory = SIM

    def __init__(self, name):
        self.name = name
        self.workers = []

    def tool(self, command, *words, **options):
        argv = [SIM / "aga-sim", command, self.name, *map(str, words)]
        return subprocess.run(argv, capture_output=True, text=True, timeout=DEADLINE, **options)

    def create(self, count, size):
        self.tool("create", count, size, check=True)

    def set(self, *words):
        self.tool("set", *words, check=True)

    def gpus(self):
        return json.loads(self.tool("show", check=True).stdout)["gpus"]

    def pids(self):
        return [[process["pid"] for process in gpu["processes"]] for gpu in self.gpus()]

    def environment(self, **extra):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("CUDA_", "AGA_"))}
        return inherited | {
            "AGA_SIM_MACHINE": self.name,
            "AGA_TEST_PREFIX": str(SIM.parents[2]),
            "LD_LIBRARY_PATH": str(SIM),
            "PYTHONPATH": str(SIM / "python"),
            **extra,
        }

    def worker(self, **environment):
        self.workers.append(Worker(self.environment(**environment)))
        return self.workers[-1]

    def close(self):
        for worker in self.workers:
            worker.kill()
        self.tool("destroy", check=True)

    @staticmethod
    def wait_for(condition):
        deadline = time.monotonic() + DEADLINE
        while not condition():
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.005)


class Worker:
    def __init__(self, environment):
        self.process = subprocess.Popen(
            [sys.executable, __file__],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.pid = self.process.pid

    def send(self, function, *args, **kwargs):
        request = (inspect.getfile(function), function.__name__, args, kwargs)
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()

    def receive(self):
        result, failure = pickle.load(self.process.stdout)
        if failure:
            raise AssertionError(f"in the worker:\n{failure}")
        return result

    def call(self, function, *args, **kwargs):
        self.send(function, *args, **kwargs)
        return self.receive()

    def kill(self):
        with self.process:
            self.process.kill()


def serve():
    """Answers calls until standard input ends. A parameter called `machine` gets this machine."""
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    load = functools.cache(runpy.run_path)
    while sys.stdin.buffer.peek(1):
        path, name, args, kwargs = pickle.load(sys.stdin.buffer)
        try:
            function = load(path)[name]
            if "machine" in inspect.signature(function).parameters:
                kwargs["machine"] = Machine(os.environ["AGA_SIM_MACHINE"])
            reply = function(*args, **kwargs), None
        except BaseException:
            reply = None, traceback.format_exc()
        replies.write(pickle.dumps(reply))


if __name__ == "__main__":
    sys.exit(serve())

import pytest  # noqa: E402 (a worker that does not need it starts faster)


@contextlib.contextmanager
def new_machine():
    with contextlib.closing(Machine(f"test-{uuid.uuid4().hex}")) as machine:
        machine.create(2, CARD)
        yield machine


@pytest.fixture
def machine():
    """Two GPUs of 256 MiB."""
    with new_machine() as machine:
        yield machine


@pytest.fixture(scope="module")
def inside():
    with new_machine() as machine:
        yield machine.worker(CUDA_DEVICE_ORDER="PCI_BUS_ID", OMP_NUM_THREADS="1")


def pytest_pyfunc_call(pyfuncitem):
    if "inside" not in pyfuncitem.fixturenames:
        return None
    names = inspect.signature(pyfuncitem.function).parameters.keys() - {"machine"}
    arguments = {name: pyfuncitem.funcargs[name] for name in names}
    pyfuncitem.funcargs["inside"].call(pyfuncitem.function, **arguments)
    return True
