"""Processes that use a GPU without a grant."""

import os
import shutil

import pytest

from harness.broker import GIB, MIB
from harness.foreign import (
    Notebook,
    display_server,
    foreign,
    is_grantable,
    notebook,
    wait_for_foreign,
    wait_for_samples,
)
from harness.puppet import OK, Puppet
from harness.waiting import read_line, wait_until

CONTEXT = 64 * MIB
WHOLE = 7680 * MIB
IN_ITS_WAY = "a process without a grant is in its way"


def test_a_foreign_process_is_shown_and_blocks_only_its_gpu(broker, program):
    name = shutil.copy(program("notebook"), broker.folder / "a) \x1b[2J\udcff\n")
    outsider = notebook(broker, name, 100)
    seen = wait_for_foreign(broker, memory=100 * MIB + CONTEXT)
    assert (seen["pid"], seen["uid"]) == (outsider.process.pid, os.getuid())
    assert (seen["command"], seen["blocks"]) == ("a) \x1b[2J\ufffd\n", True)
    table = broker.output("gpu_assigner", "status")
    assert str(seen["pid"]) in table and "\x1b" not in table

    broker.hold()
    assert broker.job("holder")["gpus"] == broker.uuids()[1:]
    waiter = broker.spawn("agarun", "--hold", "true")
    assert IN_ITS_WAY in read_line(waiter.stderr)
    outsider.leave()
    assert waiter.wait(timeout=60) == 0


def test_an_idle_one_costs_only_its_memory_until_it_computes_again(simulate, program):
    broker = simulate("1x8G", "--foreign-idle", "1s", "--foreign-margin", "256M")
    outsider = notebook(broker, program("notebook"), 1024 - 64)
    assert wait_for_foreign(broker, blocks=False, memory=GIB)["idle"] >= 1
    assert not is_grantable(broker, "--mem", "7G")
    holder = broker.hold()
    assert broker.job("holder")["memory_granted"] == WHOLE - GIB - 256 * MIB

    outsider.does("busy")
    wait_for_foreign(broker, blocks=True, idle=0)
    holder.stdin.close()
    broker.wait_until_empty()
    assert not is_grantable(broker, "--mem", "1G")
    assert outsider.process.poll() is None


@pytest.mark.parametrize("mib", [32, 160], ids=["some", "most"])
def test_a_job_that_swaps_settles_clear_of_an_idle_one(simulate, program, mib):
    broker = simulate("2x256M", "--foreign-idle", "1ms", "--foreign-margin", "8M")
    notebook(broker, program("notebook"), mib)
    wait_for_foreign(broker, blocks=False)
    Puppet(broker.spawn("agarun", "--swap", program("cuda_shell"))).does("begin")
    assert broker.job("cuda_shell")["gpus"] == broker.uuids()[1:]


def test_a_job_that_swaps_would_rather_wait_for_one_than_for_a_drain(broker, program):
    broker.output("gpu_assigner", "drain", 0)
    outsider = notebook(broker, program("notebook"), gpu=1)
    wait_for_foreign(broker, 1)
    job = Puppet(broker.spawn("agarun", "--swap", program("cuda_shell")))
    job.send("begin")
    assert IN_ITS_WAY in read_line(job.process.stderr)
    outsider.leave()
    assert job.result() == OK


@pytest.mark.full
def test_a_swapped_job_that_cannot_fit_beside_one_leaves_the_gpu_to_others(simulate, program):
    broker = simulate("1x256M", "--foreign-idle", "1ms", "--foreign-margin", "8M")
    job = Puppet(broker.spawn("agarun", "--swap", program("cuda_shell"))).does("begin", "fill 200")
    holder = broker.hold()
    outsider = notebook(broker, program("notebook"), 64)
    wait_for_foreign(broker, blocks=False)
    job.send("touch 1")
    wait_until(lambda: broker.job("cuda_shell")["place"], "it queues to come back")
    holder.communicate()
    wait_until(lambda: not broker.job("holder"), "the holder has gone")
    assert IN_ITS_WAY in broker.job("cuda_shell")["reason"]
    assert is_grantable(broker)
    outsider.leave()
    assert job.result() == OK


def test_a_display_server_costs_only_its_memory(simulate):
    broker = simulate("1x8G")
    display_server(broker, 512 * MIB)
    assert not wait_for_foreign(broker, graphics=True)["blocks"]
    assert is_grantable(broker)
    broker.wait_until_empty()
    broker.hold("--mem", "6G")
    assert is_grantable(broker, "--mem", "1G") and not is_grantable(broker, "--mem", "1025M")


def test_the_margin_can_be_nothing(simulate):
    broker = simulate("1x8G", "--foreign-margin", 0)
    display_server(broker, 512 * MIB)
    wait_for_foreign(broker, graphics=True)
    broker.hold()
    assert broker.job("holder")["memory_granted"] == WHOLE - 512 * MIB


def test_one_that_was_there_before_the_broker_is_known_at_once(simulate, program):
    broker = simulate("1x8G")
    notebook(broker, program("notebook")).does("busy")
    broker.output("gpu_assigner", "stop")
    broker.start("--simulate", "1x8G")
    assert not is_grantable(broker)
    assert foreign(broker)


@pytest.mark.full
def test_a_job_that_already_waits_is_told_when_one_gets_in_its_way(simulate, program):
    broker = simulate("1x8G")
    holder = broker.hold()
    waiter = broker.spawn("agarun", "--hold", "true")
    assert "is taken" in read_line(waiter.stderr)
    notebook(broker, program("notebook"))
    wait_for_foreign(broker)
    holder.stdin.close()
    assert IN_ITS_WAY in read_line(waiter.stderr)


@pytest.mark.full
def test_a_new_policy_applies_to_those_that_are_there(new_broker, program):
    broker = new_broker()
    config = broker.folder / "aga.conf"
    config.write_text("")
    broker.start("--simulate", "1x8G", "--config", config)
    notebook(broker, program("notebook"))
    wait_until(lambda: (wait_for_foreign(broker, blocks=True)["idle"] or 0) >= 1, "it is idle")
    config.write_text("foreign-idle = 1s\nforeign-margin = 1G\n")
    broker.output("gpu_assigner", "reload")
    broker.hold()
    assert broker.job("holder")["memory_granted"] == WHOLE - GIB - CONTEXT - 8 * MIB


@pytest.mark.full
def test_an_idle_one_still_blocks_a_gpu_that_admits_one_process(simulate, program):
    broker = simulate("1x8G", "--foreign-idle", "1s")
    broker.sim("set", "exclusive", 0, "on")
    notebook(broker, program("notebook"))
    wait_until(lambda: (wait_for_foreign(broker)["idle"] or 0) >= 2, "it is idle")
    assert not is_grantable(broker)


@pytest.mark.full
def test_a_busy_gpu_user_does_not_wake_an_idle_one(simulate, program):
    broker = simulate("1x8G", "--foreign-idle", "1s")
    notebook(broker, program("notebook"))
    wait_for_foreign(broker, blocks=False)
    Notebook(broker.spawn("agarun", "--mem", "1G", program("notebook"))).begin().does("busy")
    wait_for_samples(broker, 2)
    assert is_grantable(broker, "--mem", "1G")


@pytest.mark.full
@pytest.mark.parametrize("samples", [0, 2])
def test_the_context_of_a_program_that_is_done_with_aga_blocks_nothing(simulate, puppet, samples):
    broker = simulate("1x8G")
    done = puppet(broker).does("try", "touch")
    wait_for_samples(broker, samples)
    done.does("release", "close")
    assert not wait_for_foreign(broker)["blocks"]
    broker.hold()
    assert broker.job("holder")["memory_granted"] == WHOLE


@pytest.mark.full
def test_one_that_ends_while_nvml_hangs_blocks_no_longer(simulate, program):
    broker = simulate("1x8G")
    outsider = notebook(broker, program("notebook"))
    wait_for_foreign(broker, blocks=True)
    broker.sim("set", "nvml-hang", "on")
    wait_until(lambda: broker.status()["notes"], "NVML hangs")
    assert not is_grantable(broker)
    outsider.leave()
    broker.output("agarun", "--hold", "true")


@pytest.mark.full
@pytest.mark.parametrize("tcp", [False, True])
def test_an_earlier_brokers_job_is_not_foreign(simulate, program, tcp):
    shape = ("1x8G", "--tcp")
    broker = simulate(*shape)
    env = {"AGA_TOKEN_FILE": str(broker.folder / "state/token")} if tcp else {}
    job = broker.spawn("agarun", "--hold", "--mem", "1G", program("notebook"), env=env)
    Notebook(job).begin().does("busy")
    broker.kill()
    broker.start("--simulate", *shape)
    broker.output("agarun", "--hold", "--mem", "1G", "--max-wait", "30s", "true")
    assert foreign(broker) == []
