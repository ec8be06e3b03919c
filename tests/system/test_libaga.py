"""libaga, from programs with and without agarun."""

import os
import re
import signal
import subprocess

import pytest

from harness.broker import GIB
from harness.product import CFLAGS, PREFIX, SAMPLES
from harness.puppet import (
    BUSY,
    FORKED,
    INTERRUPTED,
    INVALID,
    NO_BROKER,
    NO_DEVICE,
    OK,
    REFUSED,
    TIMEOUT,
    Puppet,
)
from harness.waiting import read_line, wait_until


@pytest.fixture
def one(simulate):
    return simulate("1x8G")


def test_try_takes_a_free_gpu_and_otherwise_leaves_no_trace(one, puppet):
    first, second = puppet(one, "first"), puppet(one, "second")
    assert first.does("try", "try").uuid() == one.uuids()[0]
    assert (second("try"), second("count")) == (BUSY, 0)
    assert one.job("second")["state"] == "idle"
    first.does("release")
    assert (first("count"), second("try"), second("count")) == (0, OK, 1)


def test_a_wait_that_times_out_leaves_the_queue(one, puppet):
    one.hold()
    waiter = puppet(one)
    assert waiter("acquire 50") == TIMEOUT
    assert "gave up after 50ms" in waiter.text
    assert one.job("puppet")["state"] == "idle"


def test_a_signal_interrupts_a_wait_which_keeps_its_place(one, puppet):
    holder = one.hold()
    waiter = puppet(one)
    waiter.send("acquire -1")
    one.wait_for("puppet", "waiting")
    puppet(one, "later").does("enqueue")

    def interrupted():
        waiter.process.send_signal(signal.SIGUSR1)
        return one.job("puppet")["state"] == "cpu"

    wait_until(interrupted, "the wait is interrupted")
    assert waiter.result() == INTERRUPTED
    assert one.job("puppet")["place"] == 1
    holder.stdin.close()
    waiter.does("acquire -1")


def test_the_descriptor_is_readable_exactly_while_there_is_an_offer(one, puppet):
    holder = one.hold()
    mover = puppet(one).does("enqueue", "describe")
    assert mover.text.startswith("waiting for 1 GPU, number 1 in the queue")
    assert (mover("should_move"), mover("readable 0")) == (0, 0)
    assert one.job("puppet")["state"] == "cpu"
    holder.stdin.close()
    assert (mover("readable 60000"), mover("should_move"), mover("readable 0")) == (1, 1, 1)
    assert puppet(one, "rival")("try") == BUSY
    mover.does("try")
    assert (mover("should_move"), mover("readable 0")) == (0, 0)


def test_an_offer_that_is_not_taken_goes_to_the_next(one, puppet):
    dawdler = puppet(one).does("enqueue")
    assert dawdler("should_move") == 1
    holder = one.hold()
    assert (dawdler("should_move"), dawdler("try")) == (0, BUSY)
    holder.stdin.close()
    wait_until(lambda: dawdler("should_move") == 1, "it is offered the GPU again")


def test_the_ordinal_is_cudas_and_not_nvmls(broker, puppet):
    for index in (0, 1):
        program = puppet(broker).does(f"on {index}", "try", "touch")
        assert program("ordinal") == 1 - index
        assert [p["pid"] for p in broker.devices()[index]["processes"]] == [program.process.pid]
    assert program("ordinal GPU-nonesuch") == NO_DEVICE


def test_only_gpus_that_cuda_shows_are_granted(broker, puppet):
    program = puppet(broker, env={"CUDA_VISIBLE_DEVICES": "0"}).does("try")
    assert (program.uuid(), program("ordinal")) == (broker.uuids()[1], 0)


def test_sets_and_shares(broker, puppet):
    program = puppet(broker).does("gpus 2", "try")
    assert [program.uuid(0), program.uuid(1)] == broker.uuids()
    assert program("uuid 2") == program("uuid -1") == INVALID
    program.does("release", f"memory {GIB}", "try")
    assert broker.job("puppet")["memory_granted"] == GIB
    program.does("release", "gpus 0.29", "try")
    assert broker.job("puppet")["request"] == "0.29 of a GPU"


def test_bad_requests_are_refused_with_a_sentence(broker, puppet):
    program = puppet(broker)
    for bad in ("gpus -1", "gpus nan", "gpus 1.5", "gpus 1e30", "gpus 1e-9"):
        assert program(bad) == INVALID and program.text
    assert program.does("gpus 9")("acquire -1") == REFUSED
    assert "the broker has only 2" in program.text
    assert program.does("gpus 0", "on H100")("try") == REFUSED
    program.does("on", "try", "close")
    assert program("try") == INVALID


def test_no_broker(new_broker, program):
    libraries = {"LD_LIBRARY_PATH": str(PREFIX / "lib/aga/sim")}
    lonely = Puppet(new_broker().spawn(program("puppet"), env=libraries))
    assert lonely("open") == NO_BROKER
    assert "gpu_assigner start" in lonely.text


def test_a_child_cannot_use_or_end_its_parents_grant(one, puppet):
    parent = puppet(one).does("try")
    assert parent("child") == FORKED
    assert puppet(one, "rival")("try") == BUSY
    assert parent("count") == 1


def test_a_child_does_not_keep_its_dead_parents_grant(one, puppet):
    parent = puppet(one).does("try")
    child = parent("fork")
    try:
        parent.process.kill()
        one.wait_until_empty()
    finally:
        os.kill(child, signal.SIGKILL)


def test_an_ended_process_keeps_its_gpu_until_the_driver_lets_go(one, puppet, program):
    one.sim("set", "linger", 500)
    puppet(one).does("try", "touch").process.kill()
    one.output("agarun", program("gpu_user"), 0)
    assert one.devices()[0]["most_processes"] == 1


def test_a_context_that_another_program_left_does_not_keep_a_killed_ones_gpu(one, puppet):
    victim = puppet(one, "victim")
    puppet(one, "bystander").does("try", "touch", "close")
    wait_until(lambda: one.status()["gpus"][0]["foreign"], "the broker has seen it")
    victim.does("try").process.kill()
    one.wait_until_empty()


def test_a_broker_that_answers_late_grants_nothing(one, puppet):
    program = puppet(one)
    os.kill(one.pid, signal.SIGSTOP)
    assert program("acquire 100") == NO_BROKER
    os.kill(one.pid, signal.SIGCONT)
    one.hold()
    assert (program("count"), program("try")) == (0, BUSY)


def test_threads(one, program):
    one.output(program("threads"))
    one.wait_until_empty()


def test_under_agarun_it_starts_at_once_and_asks_for_what_agarun_was_told(broker, puppet):
    holder = broker.hold("--on", 1)
    flags = ("--on", 1, "--mem", "2G", "--max-wait", "50ms", "--name", "job")
    program = puppet(broker, launcher=("agarun", *flags))
    assert broker.job("job")["state"] == "idle"
    assert program("acquire -1") == TIMEOUT
    holder.stdin.close()
    wait_until(lambda: program("try") == OK, "the GPU is free")
    assert (program.uuid(), program("ordinal"), program("stay")) == (broker.uuids()[1], 0, 0)
    assert broker.job("job")["memory_granted"] == 2 * GIB
    program.does("release")
    assert broker.job("job")["gpus"] == []


def test_inside_a_held_job_it_reuses_the_grant(one, puppet):
    program = puppet(one, launcher=("agarun", "--hold", "--gpus", "0.5")).does("try")
    assert program("stay") == 1
    program.does("release")
    assert one.job("puppet")["state"] == "gpu"
    assert program.does("gpus 1")("acquire -1") == REFUSED


def test_in_exclusive_mode_a_grant_lasts_as_long_as_the_context(one, puppet):
    one.sim("set", "exclusive", 0, "on")
    wait_until(lambda: one.status()["gpus"][0]["exclusive"], "the broker sees the mode")
    program = puppet(one).does("try", "touch")
    assert program("stay") == 1
    program.does("release", "close", "open")
    assert one.run("agarun", "--hold", "--max-wait", "1500ms", "true").returncode == 75
    program.does("acquire 0", "release", "enqueue")
    assert (program("readable 0"), program("should_move"), program("try")) == (1, 1, OK)
    program.does("release")
    program.process.stdin.close()
    one.wait_until_empty()


def test_jobs_stay_once_the_reserve_for_contexts_is_full(one, puppet):
    """The reserve is 1/16 of the card, and a simulated context takes 1/128."""
    last = puppet(one, "last")

    def last_must_stay():
        stay = last.does("acquire -1")("stay")
        last.does("release")
        return stay

    earlier = [puppet(one).does("try", "touch", "release") for _ in range(7)]
    assert not last_must_stay()
    earlier.append(puppet(one).does("acquire -1", "touch", "release"))
    wait_until(last_must_stay, "the broker has counted eight contexts")
    assert earlier[0].does("acquire -1")("stay") == 0


def test_a_grant_outlives_the_broker_and_the_handle_finds_the_next(one, puppet):
    program = puppet(one).does("try")
    one.kill()
    assert (program("should_move"), program("try"), program("count")) == (0, OK, 1)
    program.does("release")
    assert program("try") == NO_BROKER
    one.start("--simulate", "1x8G")
    program.does("acquire -1")


def pkg_config(*flags):
    env = {**os.environ, "PKG_CONFIG_PATH": str(PREFIX / "lib/pkgconfig")}
    return subprocess.check_output(["pkg-config", *flags, "aga"], env=env, text=True).split()


@pytest.mark.parametrize("compiler", [("cc",), ("c++", "-x", "c++")])
def test_the_c_sample_builds_with_pkg_config_and_queues(one, tmp_path, compiler):
    sample = tmp_path / "lock_gpu"
    build = [*compiler, *CFLAGS, "-Wall", "-Werror", SAMPLES / "lock_gpu.c", "-o", sample]
    subprocess.run([*build, *pkg_config("--cflags", "--libs")], check=True)
    holder = one.hold()
    job = one.spawn(sample, "me", 0, env=one.exports())
    assert read_line(job.stdout).startswith("me: waiting for 1 GPU, number 1")
    holder.stdin.close()
    assert read_line(job.stdout) == f"me: has {one.uuids()[0]}, which is CUDA device 0"
    assert job.wait(timeout=60) == 0


def test_the_fortran_sample(broker, new_broker, tmp_path):
    sources = [*pkg_config("--variable=fortran_module"), SAMPLES / "lock_gpu.f90"]
    build = ["gfortran", *CFLAGS, "-std=f2008", "-Wall", "-Werror", *sources, "-o", "lock_gpu"]
    subprocess.run([*build, *pkg_config("--libs")], check=True, cwd=tmp_path)
    said = broker.output("agarun", tmp_path / "lock_gpu")
    assert said == f"has {broker.uuids()[0]}, which is CUDA device 0"
    assert "no broker is running" in new_broker().run(tmp_path / "lock_gpu").stderr


def test_the_fortran_module_has_every_call_and_the_library_exports_no_other():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", PREFIX / "lib/libaga.so.0"])
    exported = set(re.findall(r" T (\w+)", listing.decode()))
    declared = set(re.findall(r"^\w.*\b(aga_\w+)\(", (PREFIX / "include/aga.h").read_text(), re.M))
    public = re.findall(r"^ *public :: (.*)", (PREFIX / "include/aga.f90").read_text(), re.M)
    assert exported == declared == set(", ".join(public).split(", "))
