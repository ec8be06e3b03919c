"""What agarun makes of a command, and what it records of the run."""

import json
import sys

import pytest

from harness.broker import one_line

IMPORT = "from adaptive_gpu_allocator.pytorch import PyTorchAdaptiveGPUAllocator\n"
# Ends the program before the imports, which agarun only reads.
REPORT = "import os; print('AGA_GPU_UUIDS' in os.environ, flush=True); os._exit(0)\n"


def is_held(broker, files, *command):
    for name, text in files.items():
        path = broker.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    return {"True": True, "False": False}[broker.output("agarun", *command)]


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"a.py": REPORT + IMPORT}, "python a.py"),
        ({"a.py": REPORT + IMPORT}, "env A=1 nice python -u -W ignore a.py --flag"),
        ({"a.py": REPORT + IMPORT}, "python -um a"),
        ({"a.py": "#!/usr/bin/env python\n" + REPORT + IMPORT}, "./a.py"),
        ({"a.py": "\ufeff" + (REPORT + IMPORT).replace("\n", "\r\n")}, "python a.py"),
        ({"a.py": REPORT + "import os, adaptive_gpu_allocator.pytorch as aga\n"}, "python a.py"),
        ({"a.py": REPORT + "from adaptive_gpu_allocator import env, pytorch\n"}, "python a.py"),
        ({"p/__main__.py": REPORT + "from . import b\n", "p/b.py": IMPORT}, "python -m p"),
        (
            {
                "a.py": REPORT + "from p import b\n",
                "p/b.py": "from .c import x\n",
                "p/c.py": IMPORT,
            },
            "python a.py",
        ),
    ],
)
def test_a_program_that_asks_for_its_gpu_starts_without_one(broker, files, command):
    assert not is_held(broker, files, *command.split())


@pytest.mark.parametrize(
    "source",
    [
        "import torch\n",
        "# " + IMPORT,
        "if False:\n    " + IMPORT,
        f'"""\n{IMPORT}"""\n',
        "from adaptive_gpu_allocator.env import launched_from_agarun\n",
        "import a\n",
    ],
)
def test_any_other_program_holds_one(broker, source):
    assert is_held(broker, {"a.py": REPORT + source}, "python", "a.py")


def test_a_set_of_gpus_is_always_held(broker):
    assert not is_held(broker, {}, "python", "-c", REPORT + IMPORT)
    assert is_held(broker, {}, "--gpus", 2, "python", "-c", REPORT + IMPORT)


def test_a_script_on_standard_input_is_left_for_the_program(broker):
    assert broker.output("agarun", "python", "/dev/stdin", input=REPORT + IMPORT) == "True"


@pytest.mark.parametrize("variable", ["AGA_ENABLE_AUTO", "AGA_USE_RESTART"])
def test_other_modes_are_run_held_and_say_so(broker, variable):
    result = broker.run("agarun", "python", "-c", REPORT + IMPORT, env={variable: "1"})
    assert result.stdout == "True\n" and variable in one_line(result.stderr)


def test_a_job_is_named_after_its_script_and_not_its_arguments(broker):
    (broker.folder / "train.py").write_text("input()")
    broker.spawn("agarun", sys.executable, "-u", broker.folder / "train.py", "--password=secret")
    broker.wait_for("train.py", "gpu")
    assert "secret" not in broker.output("gpu_assigner", "status", "--json")


def test_the_users_own_sitecustomize_still_runs(broker, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mine = 42")
    show = "import sitecustomize; print(sitecustomize.mine)"
    result = broker.run("agarun", "python", "-c", show, env={"PYTHONPATH": str(tmp_path)})
    assert (result.stdout, result.stderr) == ("42\n", "")


def test_without_aga_needs_no_broker(new_broker):
    command = ("agarun", "--without-aga", "--checkpoints-topdir", "c", "--", "sh", "-c", "exit 3")
    assert new_broker().run(*command).returncode == 3


def test_history_has_a_line_of_json_for_each_run(broker):
    odd = 'quote" slash\\ line\n escape\x1b né \udcff'
    broker.run("agarun", "--on", 1, "--name", "odd", "sh", "-c", "exit 3", odd)
    broker.run("agarun", "--device", "cpu", "sh", "-c", "kill $$")
    history = broker.home / ".acb/job-history.log"
    first, second = map(json.loads, history.read_text().splitlines())
    assert (first["job"], first["name"], first["status"]) == (1, "odd", 3)
    assert (first["command"], first["gpus"]) == (["sh", "-c", "exit 3", odd], [broker.uuids()[1]])
    assert (second["status"], second["gpus"]) == (143, [])
    assert history.stat().st_mode & 0o777 == 0o600


def test_history_can_go_elsewhere_and_its_failure_fails_no_job(broker):
    broker.output("agarun", "--history-path", "new/runs", "true")
    assert json.loads((broker.folder / "new/runs").read_text())["command"] == ["true"]
    result = broker.run("agarun", "--history-path", "/dev/full", "true")
    assert result.returncode == 0 and "No space left" in one_line(result.stderr)
