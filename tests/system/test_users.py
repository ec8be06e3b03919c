"""Several Unix users, none of them root, and home directories that are no use."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from harness.broker import one_line
from harness.mps import Client, pids_on
from harness.product import PREFIX, require
from harness.waiting import read_line

OWNER, FIRST, SECOND = (
    {"user": uid, "group": uid, "extra_groups": []} for uid in range(61001, 61004)
)


@pytest.fixture
def public():
    """A folder that everyone can use, with a copy of the product that everyone can run."""
    require(os.geteuid() == 0, "root, to act as other users")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        shutil.copytree(PREFIX / "lib/aga", folder / "lib/aga")
        (folder / "bin").mkdir()
        for command in ("agarun", "gpu_assigner"):
            shutil.copy(PREFIX / "bin" / command, folder / "bin")
        yield folder


@pytest.fixture
def shared(public, new_broker):
    broker = new_broker(public / "work", prefix=public)
    broker.folder.chmod(0o1777)
    broker.start("--simulate", "1", umask=0o077, **OWNER)
    yield broker
    broker.close()


def test_two_users_share_a_broker_that_a_third_started(shared, public, program):
    tenant = shutil.copy(program("tenant"), public)
    first = shared.spawn("agarun", "--name", "first", tenant, **FIRST)
    read_line(first.stdout)
    second = shared.spawn("agarun", "--name", "second", tenant, **SECOND)
    shared.wait_for("second", "waiting")
    seen = json.loads(shared.output("gpu_assigner", "status", "--json", **SECOND))
    assert [(job["uid"], job["user"]) for job in seen["jobs"]] == [
        (61002, "61002"),
        (61003, "61003"),
    ]
    assert Path(f"/proc/{shared.pid}").stat().st_uid == 61001

    shared.sim("set", "linger", 300)
    first.terminate()
    read_line(second.stdout)
    assert shared.devices()[0]["most_processes"] == 1
    assert shared.status()["gpus"][0]["foreign"] == []


def test_a_leftover_that_only_nvml_can_see_keeps_the_gpu(shared, public, program):
    tenant = shutil.copy(program("tenant"), public)
    job = shared.spawn(
        "agarun", "--hold", "sh", "-c", 'exec 3<&0; "$0" hidden <&3 &', tenant, **FIRST
    )
    read_line(job.stdout)
    assert shared.run("agarun", "--hold", "--max-wait", 3, "true", **SECOND).returncode == 75
    job.stdin.close()
    shared.wait_until_empty()


def test_only_its_owner_may_stop_it(shared):
    refused = shared.run("gpu_assigner", "stop", **FIRST)
    assert refused.returncode == 77 and "may stop it" in one_line(refused.stderr)
    shared.output("gpu_assigner", "stop", **OWNER)


def test_another_users_job_cannot_be_joined(shared):
    job = shared.spawn("agarun", "--hold", "sh", "-c", "echo $AGA_JOB_KEY; cat", **FIRST)
    key = {"AGA_JOB_KEY": read_line(job.stdout)}
    assert (
        shared.run("agarun", "--hold", "--max-wait", 0, "true", env=key, **SECOND).returncode == 75
    )
    assert shared.run("agarun", "--hold", "--max-wait", 0, "true", env=key, **FIRST).returncode == 0


def test_a_read_only_home_fails_no_broker_and_no_job(shared):
    assert shared.home.stat().st_uid == 0
    result = shared.run("agarun", "--hold", "echo", "ran", **FIRST)
    assert (result.returncode, result.stdout, result.stderr) == (0, "ran\n", "")
    assert list(shared.home.iterdir()) == []


def test_a_full_home_fails_no_broker_and_no_job(new_broker):
    require(os.geteuid() == 0, "root, to mount a small file system")
    broker = new_broker()
    script = """
        mount -t tmpfs -o size=4k none "$HOME"
        mkdir "$HOME/.acb"
        cat /dev/zero >"$HOME/filler" 2>/dev/null || true
        gpu_assigner start --simulate 1 --state-dir state >/dev/null
        trap 'gpu_assigner stop >/dev/null' EXIT
        agarun echo ran
        test ! -s "$HOME/.acb/job-history.log"
    """
    result = broker.run("unshare", "--mount", "sh", "-ec", script)
    assert (result.returncode, result.stdout, result.stderr) == (0, "ran\n", "")


def test_a_hung_home_holds_up_no_job(broker):
    # Opening a FIFO that nobody reads blocks, as any call does on a dead file server.
    history = broker.home / ".acb/job-history.log"
    os.mkfifo(history)
    assert broker.output("agarun", "--hold", "echo", "ran") == "ran"
    broker.wait_until_empty()
    assert json.loads(history.read_text())["command"] == ["echo", "ran"]


def test_mps_runs_as_the_jobs_user_and_serves_one_user_at_a_time(shared, public, program):
    client = shutil.copy(program("mps_client"), public)
    share = ("agarun", "--mps", "--gpus", 0.25)
    first = Client(shared.spawn(*share, client, **FIRST))
    waiter = shared.spawn(*share, "--name", "second", client, **SECOND)
    shared.wait_for("second", "waiting")

    def owners(job):
        paths = [job.folder(), *(Path(f"/proc/{pid}") for pid in pids_on(shared))]
        return [path.stat().st_uid for path in paths]

    assert owners(first) == [FIRST["user"]] * 3
    first.end()
    second = Client(waiter)
    assert owners(second) == [SECOND["user"]] * 3
    second.end()
