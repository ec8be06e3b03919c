"""What a job needs of the worker's node: AGA's commands, a broker, and an environment."""

import functools
import json
import os
import shlex
import shutil
import subprocess
import sysconfig
import time
from pathlib import Path

from .._notices import say

BROKER_OPTIONS = "AGA_RAY_BROKER_OPTIONS"

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_RETRY_SECONDS = 1


class JobError(RuntimeError):
    """A job could not start, or its process ended in the middle of a call."""


def command(name: str) -> str:
    """Finds a command in this Python's environment, or else on the PATH."""
    found = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
    if not found:
        raise JobError(f"this node has no {name}; install AGA there, or put it on Ray's PATH")
    return found


@functools.cache
def _raylet() -> int | None:
    """The raylet's process id. There may be launchers between the raylet and the worker."""
    pid = os.getppid()
    while pid > 0:
        try:
            head, _, rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
        except OSError:
            break
        if head.endswith(b"(raylet"):
            return pid
        pid = int(rest.split()[1])
    return None


def _raylets_gpus() -> str | None:
    for entry in Path(f"/proc/{_raylet()}/environ").read_bytes().split(b"\0"):
        name, _, value = os.fsdecode(entry).partition("=")
        if name == _VISIBLE:
            return value
    return None


def environment() -> dict[str, str]:
    """The environment for agarun. If Ray has assigned GPUs, the job uses only those."""
    variables = dict(os.environ)
    variables.pop("AGA_USE_RESTART", None)  # a call cannot be run again
    if not _raylet():
        return variables
    # Ray may hide every GPU from a worker that has not asked it for one.
    if variables.get(_VISIBLE) == "":
        del variables[_VISIBLE]
        if (visible := _raylets_gpus()) is not None:
            variables[_VISIBLE] = visible
    variables["AGA_RESERVED_CORES"] = str(_reserved_cores())
    return variables


def _reserved_cores() -> int:
    """The cores that Ray has reserved for the worker, which Ray puts in OMP_NUM_THREADS."""
    threads = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(threads)) if threads.isdecimal() else 1


def _run_gpu_assigner(*words: str) -> subprocess.CompletedProcess[str]:
    variables = environment()
    # The broker is for the whole node, whatever Ray has assigned to this worker.
    if _raylet():
        variables.pop(_VISIBLE, None)
        visible = _raylets_gpus()
        if visible is not None and visible != variables.get("AGA_JOB_VISIBLE"):
            variables[_VISIBLE] = visible
    return subprocess.run(
        [command("gpu_assigner"), *words],
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )


def _start_private_broker() -> subprocess.CompletedProcess[str]:
    options = shlex.split(os.environ.get(BROKER_OPTIONS, ""))
    return _run_gpu_assigner(
        "start", "--private", "--while", str(_raylet() or os.getpid()), *options
    )


def _finds_no_broker(status: subprocess.CompletedProcess[str]) -> bool:
    """Another user's private broker gives the same code, and is not worth waiting for."""
    return status.returncode == os.EX_UNAVAILABLE and "is private to" not in status.stderr


def await_broker() -> bool:
    """Starts a broker if the node has none. Returns whether the broker has GPUs."""
    tries = 0
    while _finds_no_broker(status := _run_gpu_assigner("status", "--json")):
        start = _start_private_broker()
        if start.returncode not in (os.EX_OK, os.EX_TEMPFAIL):
            raise JobError(f"cannot start a broker on this node: {start.stderr.strip()}")
        # The first refusal may only mean that another worker was quicker.
        if tries == 1:
            say(f"waiting for this node's broker: {start.stderr.strip()}")
        time.sleep(_RETRY_SECONDS if tries else 0)
        tries += 1
    if status.returncode != os.EX_OK:
        raise JobError(f"cannot use this node's broker: {status.stderr.strip()}")
    return bool(json.loads(status.stdout)["gpus"])
