"""PyTorch's private symbols: all exist, one file names them, and a missing one is reported."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from adaptive_gpu_allocator._pytorch.patching import Patches

PACKAGE = Path(__file__).parents[2] / "python/adaptive_gpu_allocator"
INTERNALS = PACKAGE / "_pytorch/internals.py"

# The private names of Python and of other libraries, by the file that may use them.
OTHERS = {
    "*": "_thread _getframe _current_frames _exit _fields _replace _move_models_to_device",
    "_automatic/core/threads.py": "_bootstrap_inner",
    "_automatic/cuda/members.py": "_replaces_base",
    "_automatic/waits/claims.py": "_cffi _ctypes",
    "_automatic/waits/exports.py": "_extra_reducers",
    "_automatic/waits/extensions.py": "_pybind11",
    "_automatic/waits/frameworks.py": "_backends _initialized _physical_devices _src",
    "_keras/state.py": "_flatten_layers",
    "_ray/handle_table.py": "_actor_id",
    "_ray/proxies.py": "_remote",
    "_ray/trials.py": "_internal",
    "_ray/wrappers.py": "_resources",
    "tensorflow.py": "_models _trainable_variables",
}
# Their strings classify aten's ops by name. A name that no op has is never looked up.
OP_TABLES = [f"_automatic/ops/{name}.py" for name in ("autocast_ops", "differences", "mixing")]

PRIVATE = re.compile(r"(?<!\w)_(?!aga_)[A-Za-z]\w*")

WITHOUT_A_SYMBOL = """
    import importlib.machinery, sys

    run = importlib.machinery.SourceFileLoader.exec_module
    def exec_module(loader, module):
        run(loader, module)
        if module.__name__ == "torch.nn":
            del sys.modules["torch"]._C._swap_tensor_impl
    importlib.machinery.SourceFileLoader.exec_module = exec_module
"""

SURVEY = """
import json, sys, torch, torch.utils._device
before = set(sys.modules)
from adaptive_gpu_allocator._pytorch import internals
imported = [name for name in sys.modules if name.startswith("torch") and name not in before]
internals.check_for_migration()
imported += [name for name in ["torch._dynamo"] if name in sys.modules and name not in before]
tables = [each for each in vars(internals).values() if isinstance(each, internals.Table)]
symbols = [symbol for table in tables for symbol in table.symbols]
wrong = [each.path for each in symbols if each.exists() != (each.since <= internals.VERSION)]
print(json.dumps({"count": len(symbols), "wrong": wrong, "imported": imported}))
"""


def own_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
            yield node.attr


def private_names(source, is_op_table=False):
    """The names with a leading underscore that the source uses, and that are not its own."""
    tree = ast.parse(source)
    own = set(own_names(tree))
    suffixes = {  # as in f"sparse_{layout}_tensor"
        part
        for node in ast.walk(tree)
        if isinstance(node, ast.JoinedStr)
        for part in node.values[1:]
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
            yield from PRIVATE.findall(ast.unparse(node))
        elif isinstance(node, ast.Attribute) and PRIVATE.fullmatch(node.attr):
            if node.attr not in own or re.match(r"(torch|[Tt]ensor)\b", ast.unparse(node)):
                yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, (str, bytes)):
            text = str(node.value)[node in suffixes :]
            if not is_op_table or "torch._" in text:
                yield from (each for each in PRIVATE.findall(text) if each not in own)


@pytest.mark.parametrize(
    "source",
    [
        "torch._C.Generator",
        "def _hidden(): torch.cuda._hidden()",
        "node._hidden",
        "import torch._hidden",
        "from torch.utils import _hidden as shown",
        "patches.wrap(torch.cuda, '_hidden', print)",
        "getattr(node, f'_saved_{name}')",
    ],
)
def test_the_search_finds_a_private_name(source):
    assert list(private_names(source))


def test_no_other_file_names_a_private_symbol():
    found = {}
    for path in set(PACKAGE.rglob("*.py")) - {INTERNALS}:
        name = str(path.relative_to(PACKAGE))
        allowed = f"{OTHERS['*']} {OTHERS.get(name, '')}".split()
        found[name] = set(private_names(path.read_text(), name in OP_TABLES)).difference(allowed)
    assert set(found) >= {*OP_TABLES, *OTHERS} - {"*"}
    assert {name: symbols for name, symbols in found.items() if symbols} == {}


def test_each_symbol_exists_in_just_the_versions_given_and_the_compiler_is_not_imported():
    survey = json.loads(subprocess.check_output([sys.executable, "-c", SURVEY]))
    assert survey["count"] > 100
    assert (survey["wrong"], survey["imported"]) == ([], [])


def test_a_missing_symbol_turns_migration_off_and_stops_the_explicit_api(broker, blockers, start):
    blockers.take_all()
    job = start(broker, first=WITHOUT_A_SYMBOL)
    [line] = job.said()
    assert "waits for a GPU" in line and "lacks torch._C._swap_tensor_impl" in line
    assert "lacks torch._C._swap_tensor_impl" in job.error("import adaptive_gpu_allocator.pytorch")

    job.send("where(torch.ones(1, device='cuda'))")
    broker.wait_for("program", "waiting")
    blockers.leave_free(blockers.uuids[0])
    assert job.value() == "cuda"


def test_wrapping_a_missing_name_fails():
    with pytest.raises(AttributeError, match="absent is missing"):
        Patches().wrap(SimpleNamespace(), "absent", print)


@pytest.mark.full
def test_a_library_that_cannot_be_patched_imports_and_makes_the_job_wait(broker, blockers, start):
    bridge = broker.folder / "jax/_src/xla_bridge.py"
    bridge.parent.mkdir(parents=True)
    bridge.touch()
    blockers.take_all()
    job = start(broker)
    job("sys.path.insert(0, ''); import jax._src.xla_bridge")

    job.send("where(torch.ones(1, device='cuda'))")
    job.wait_until_said("this version of jax: jax._src.xla_bridge.backends is missing")
    blockers.leave_free(blockers.uuids[0])
    assert job.value() == "cuda"
