"""A GPU tensor that leaves PyTorch's sight, for C++ or for another process, makes the job wait."""

import importlib.util
import subprocess
import sysconfig
from pathlib import Path

import pytest

SHELF = Path(__file__).parent / "programs/shelf.cpp"
TORCH = Path(importlib.util.find_spec("torch").origin).parent
FLAGS = ("-shared", "-fPIC", "-I", sysconfig.get_path("include"), "-L", TORCH / "lib")

# Its one method says where its operand really is.
SMALL_EXTENSION = """
#include <Python.h>
static PyObject *place(PyObject *self, PyObject *tensor)
{
    return PyObject_CallMethod(PyImport_AddModule("__main__"), "where", "O", tensor);
}
static PyMethodDef methods[] = {{"place", place, METH_O}, {0}};
static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};
static PyType_Spec finder = {"small.Finder", sizeof(PyObject), 0, Py_TPFLAGS_DEFAULT, slots};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "small", NULL, -1, methods};
PyObject *PyInit_small(void)
{
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddObject(module, "Finder", PyType_FromSpec(&finder));
    return module;
}
"""

WITH_HOST_TENSORS = """
    sys.path.insert(0, "")
    import shelf

    class Bird(shelf.Animal):
        def legs(self):
            return super().legs() - 2

    class Cat(shelf.Animal):
        first = shelf.inner.first

    host, x = torch.ones(2), torch.ones(2).cuda()
    ours, theirs = shelf.Shelf(host), torch.classes.shelf.Shelf(host)
    results = [ours.get(), theirs.get(), Cat().first([host]), torch.ops.shelf.twice(host)]
    [each.sum().item() for each in results], Bird().legs(), Cat().legs(), where(x)
"""

# The simulator lacks the shared events that a tensor with contents needs.
WORKER = """
import torch

def join(tensor):
    assert torch.cat([tensor, torch.ones(1).cuda()]).tolist() == [1]
"""
SPAWN = """
    import worker
    empty = torch.empty(0).cuda()
    child = torch.multiprocessing.get_context("spawn").Process(target=worker.join, args=(empty,))
    child.start()
    child.join()
    child.exitcode
"""


def once_granted(broker, blockers, job, code):
    """Returns the value of code that must wait. The GPU that it gets is not the first."""
    granted = job.visible()[1]
    job.send(code)
    broker.wait_for("program", "waiting")
    blockers.leave_free(granted)
    value = job.value()
    assert blockers.ever_used() == [granted]
    return value


def test_a_method_of_a_cpu_extension_waits_only_for_a_gpu_tensor(broker, blockers, start):
    command = ["cc", *FLAGS, "-xc", "-", "-Wl,--no-as-needed", "-lc10", "-o", "small.so"]
    subprocess.run(command, input=SMALL_EXTENSION, text=True, check=True, cwd=broker.folder)
    blockers.take_all()
    job = start(broker)
    job.begin()
    job("sys.path.insert(0, ''); sys.modules['__main__'].where = where")
    job("pending = model.weight.exp().sum(); import small")
    assert job("small.Finder().place(torch.ones(1)), small.place(torch.ones(1))") == ["cpu"] * 2
    assert once_granted(broker, blockers, job, "small.Finder().place(model.weight)") == "cuda"
    assert job("pending.backward(); step()") == "cuda"


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    built = tmp_path_factory.mktemp("extension") / "shelf.so"
    libraries = ("-lc10", "-ltorch_cpu", "-ltorch_python")
    headers = ("-I", TORCH / "include", "-I", TORCH / "include/torch/csrc/api/include")
    subprocess.run(
        [
            "c++",
            "-std=c++20",
            "-fvisibility=hidden",
            *FLAGS,
            *headers,
            SHELF,
            *libraries,
            "-o",
            built,
        ],
        check=True,
    )
    return built


@pytest.mark.full
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("shelf.Shelf(x).get()", 4),
        ("ours.kept = x; ours.get()", 2),
        ("shelf.inner.first([x])", 2),
        ("theirs.put(x); theirs.get()", 4),
        ("torch.ops.shelf.twice(x)", 2),
    ],
)
def test_what_cpp_keeps_or_returns_is_on_the_gpu(broker, blockers, start, shelf, code, expected):
    (broker.folder / "shelf.so").symlink_to(shelf)
    blockers.take_all()
    job = start(broker)
    assert job(WITH_HOST_TENSORS) == [[8, 8, 4, 4], 2, 4, "cpu"]
    *first, last = code.split("; ")
    once_granted(broker, blockers, job, "; ".join([*first, f"result = {last}"]))
    assert job("where(result), (result + x).tolist()") == ["cuda", [expected + 1] * 2]


@pytest.mark.full
def test_cpp_that_makes_a_gpu_tensor_by_itself_waits(broker, blockers, start, shelf):
    (broker.folder / "shelf.so").symlink_to(shelf)
    blockers.take_all()
    job = start(broker)
    job(WITH_HOST_TENSORS)
    granted = job.visible()[0]
    job.send("(shelf.ones() + x).tolist()")
    broker.wait_for("program", "waiting")
    blockers.leave_free(granted)
    assert job.value() == [2, 2]


@pytest.mark.full
def test_dlpack_hands_on_the_tensor_itself(broker, blockers, start):
    blockers.take_all()
    job = start(broker)
    job("x = torch.ones(2).cuda(); torch.to_dlpack(torch.ones(2))")
    assert not job("hasattr(x, '__dlpack_c_exchange_api__')")
    code = "torch.from_dlpack(torch.utils.dlpack.to_dlpack(x)).add_(1).is_cuda, x.tolist()"
    assert once_granted(broker, blockers, job, code) == [True, [2, 2]]


@pytest.mark.full
def test_another_process_finds_a_shared_tensor_on_its_own_gpu(broker, blockers, start):
    (broker.folder / "worker.py").write_text(WORKER)
    blockers.take_all()
    job = start(broker)
    job("sys.path.insert(0, ''); x = torch.ones(2).cuda()")
    assert once_granted(broker, blockers, job, SPAWN) == 0
