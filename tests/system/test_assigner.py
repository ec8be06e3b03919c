"""gpu_assigner: starting, stopping and status, and brokers beside one another."""

import os
import re
import signal
import socket
import struct
from pathlib import Path

import pytest

from harness.broker import GIB, one_line
from harness.waiting import has_ended, read_line, wait_until
from harness.wire import frame

SHOW = ("sh", "-c", 'echo "$AGA_GPU_UUIDS"')


def test_start_status_and_stop_say_what_scripts_match(new_broker):
    broker = new_broker()
    where = f"127.0.0.1:{broker.port}"
    started = broker.start("--simulate", "2")
    assert started.stdout == f"Successfully started GPU Assigner on {where} with simulated GPUs\n"
    assert broker.output("gpu_assigner", "status").splitlines()[:2] == [
        f"GPU assigner is running on {where} (pid={broker.pid})",
        "Its GPUs are simulated.",
    ]
    pid_file = broker.home / ".acb/gpu-assigner.pid"
    assert pid_file.read_text() == f"{broker.pid}\n"
    assert "serves on port" in (broker.home / ".acb/gpu-assigner.log").read_text()

    broker.output("gpu_assigner", "stop")
    assert has_ended(broker.pid) and not pid_file.exists()
    for command in ("status", "stop", "env"):
        assert broker.run("gpu_assigner", command).returncode == 69
    broker.start("--simulate", "2")


def test_status_shows_each_gpu_who_has_it_and_who_waits(broker):
    broker.hold(name="whole")
    broker.hold("--mem", "2G", name="part")
    broker.spawn("agarun", "--hold", "--gpus", 2, "--name", "pair", "true")
    broker.wait_for("pair", "waiting")
    status = broker.status()
    first, second = broker.uuids()
    user = status["jobs"][0]["user"]
    assert status["simulated"] is True
    assert [(gpu["memory_total"], gpu["memory_granted"]) for gpu in status["gpus"]] == [
        (8 * GIB, 7.5 * GIB),
        (8 * GIB, 2 * GIB),
    ]
    assert [(job["id"], job["state"], job["gpus"]) for job in status["jobs"]] == [
        (1, "gpu", [first]),
        (2, "gpu", [second]),
        (3, "waiting", []),
    ]
    table = re.sub(r" \d+s | \d+% | - ", " ", broker.output("gpu_assigner", "status"))
    assert [" ".join(line.split()) for line in table.splitlines()[3:]] == [
        "GPU UUID MODEL GRANTED BUSY USED BY",
        f"0 {first[:12]} AGA Simulated GPU 7.5G/8G job 1 ({user})",
        f"1 {second[:12]} AGA Simulated GPU 2G/8G job 2 ({user})",
        "",
        "JOB USER NAME STATE FOR HAS OR WANTS",
        f"1 {user} whole gpu 1 GPU on 0: its turn came",
        f"2 {user} part gpu 2G of a GPU on 1: its turn came",
        f"3 {user} pair waiting 2 GPUs, number 1 in the queue: every GPU that it can use is taken",
    ]


def test_a_jobs_name_stays_text(broker):
    name = 'a"b,\n\x1b[2J%s%n\u202e\x9b日本'
    broker.hold(name=name)
    shown = r'a"b,\x0a\x1b[2J%s%n\xe2\x80\xae\xc2\x9b日本'
    assert shown in broker.output("gpu_assigner", "status")
    log = broker.folder / "state/gpu-assigner.log"
    wait_until(lambda: shown in log.read_text(), "the name is logged")
    broker.spawn("agarun", "--hold", "--name", "not\udcffutf8", "cat")
    broker.wait_for("not\ufffdutf8", "gpu")


def test_with_no_driver_there_are_no_gpus_and_jobs_run_on_the_cpu(new_broker, tmp_path):
    # An NVML that does not load hides any real one.
    (tmp_path / "libnvidia-ml.so.1").write_text("not a library")
    broker = new_broker()
    started = broker.start(env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert "no NVIDIA driver" in one_line(started.stderr)
    status = broker.status()
    assert (status["simulated"], status["gpus"]) == (False, [])
    assert "no NVIDIA driver" in broker.output("gpu_assigner", "status")

    ran = broker.run("agarun", "sh", "-c", 'echo "[${CUDA_VISIBLE_DEVICES-unset}]"')
    assert (ran.returncode, ran.stdout) == (0, "[]\n")
    assert "running on the CPU" in one_line(ran.stderr)
    for request in ("--hold", "--device=gpu", "--gpus=1", "--mem=1G", "--on=0"):
        refused = broker.run("agarun", request, "true")
        assert refused.returncode == 1 and "has no GPUs" in one_line(refused.stderr)


def test_the_daemon_ignores_hangups_and_interrupts_but_not_sigterm(broker):
    os.kill(broker.pid, signal.SIGHUP)
    os.kill(broker.pid, signal.SIGINT)
    broker.output("agarun", "--hold", "true")
    os.kill(broker.pid, signal.SIGTERM)
    wait_until(lambda: has_ended(broker.pid), "it has stopped")
    assert not (broker.home / ".acb/gpu-assigner.pid").exists()


def test_in_the_foreground_ctrl_c_stops_it(new_broker):
    broker = new_broker()
    flags = ("--foreground", "--simulate", "1", "--state-dir", "state")
    daemon = broker.spawn("gpu_assigner", "start", *flags)
    assert "Successfully started" in read_line(daemon.stdout)
    assert broker.status()["pid"] == daemon.pid
    daemon.send_signal(signal.SIGINT)
    assert daemon.wait(timeout=60) == 0


def test_the_originals_flags_are_accepted(new_broker, tmp_path):
    broker = new_broker()
    flags = f"""
        --simulate 3 --gpu-list 0,2 --scheduler gpu-sharing --log-path logs/my.log -v
        --gpu-assigner-working-directory {tmp_path} --gpu-assigner-max-workers 10
        --gpu-assigner-execution-time 0 --exe-est-start-count 10 --exe-est-latest-count 100
        --exe-est-interval 10 --exe-est-percentile 0.9 --exe-est-default-execution-time 0
        --mem-est-start-count 10 --mem-est-data-max-len 100 --mem-est-interval 10
        --mem-est-percentile 0.99 --mem-est-fixed-ratio 1.1 --mem-est-select-strategy min
        --res-mem-manager-resident-memory-threshold 0.25
    """
    before = ("--address", "127.0.0.1", "--port", broker.port, "--pid-file-path", "my.pid")
    assert "no effect" in broker.start(*flags.split(), before=before).stderr
    assert [gpu["index"] for gpu in broker.status()["gpus"]] == [0, 2]
    assert (broker.folder / "logs/my.log").read_text()
    assert Path(f"/proc/{broker.pid}/cwd").readlink() == tmp_path
    assert "does not manage '1'" in broker.run("agarun", "--hold", "--on", 1, "true").stderr

    # The pid file alone names the broker.
    elsewhere = {"AGA_GPU_ALLOC_SERVER_PORT": str(new_broker().port)}
    broker.output("gpu_assigner", "--pid-file-path", "my.pid", "stop", env=elsewhere)
    assert not (broker.folder / "my.pid").exists()


def test_env_lets_a_program_see_the_simulated_gpus_without_agarun(broker, program):
    script = 'eval "$(gpu_assigner env)"; eval "$(gpu_assigner env)"; "$0" list; echo $PYTHONPATH'
    *seen, python_path = broker.output("sh", "-c", script, program("gpu_user")).splitlines()
    assert sorted(seen) == sorted(broker.uuids())
    assert len(python_path.split(":")) == 2


def test_a_second_broker_leaves_the_first_ones_gpus_alone(new_broker):
    first, second, third = new_broker(), new_broker(), new_broker()
    first.start("--simulate", "2", "--gpu-list", "0")
    same_machine = {**first.exports(), "AGA_GPU_ALLOC_SERVER_PORT": str(second.port)}
    started = second.start(env=same_machine)
    assert f"GPU 0 is left to the broker on port {first.port}" in started.stderr
    assert second.status()["simulated"]
    assert first.uuids() + second.uuids() == [gpu["uuid"] for gpu in first.devices()]
    assert second.output("agarun", "--hold", *SHOW) == second.uuids()[0]

    start_third = ("gpu_assigner", "--port", third.port, "start", "--state-dir", "state")
    for flags in ((), ("--gpu-list", "0")):
        refused = third.run(*start_third, *flags, env=same_machine)
        assert refused.returncode == 75 and f"port {first.port}" in one_line(refused.stderr)

    # Nor while the first is down and its job runs on.
    first.hold()
    first.kill()
    assert third.run(*start_third, env=same_machine).returncode == 75


def test_tcp_is_closed_unless_asked_for(broker):
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", broker.port))


def test_tcp_needs_the_token(simulate):
    broker = simulate("1", "--tcp")
    token = broker.folder / "state/token"
    assert token.stat().st_mode & 0o777 == 0o600
    remote = {"AGA_TOKEN_FILE": str(token)}
    # Nothing proves that it numbers the cards as the broker does.
    mask = broker.output("agarun", "--hold", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES", env=remote)
    assert mask == broker.uuids()[0]
    broker.wait_until_empty()
    assert broker.run("gpu_assigner", "stop", env=remote).returncode == 77

    wrong = broker.folder / "wrong"
    wrong.write_text("0" * 64)
    refused = broker.run("agarun", "--hold", "true", env={"AGA_TOKEN_FILE": str(wrong)})
    assert refused.returncode == 1 and "refused the token" in one_line(refused.stderr)


def hello(version):
    return frame(1, frame(1, struct.pack("<Q", version)))


@pytest.mark.parametrize(
    ("sent", "complaint"),
    [
        (b"GET / HTTP/1.0\r\n\r\n", b"cannot read"),
        (frame(1, frame(16, b"no terminator")), b"cannot read"),
        (hello(2), b"install the same version"),
        (frame(7), b"did not expect"),
        (hello(1) + frame(2), b"did not expect"),
        (hello(1) + frame(999), b"did not expect"),
    ],
)
def test_a_confused_client_is_told_so_and_harms_nobody(broker, sent, complaint):
    with socket.socket(socket.AF_UNIX) as client, socket.socket(socket.AF_UNIX) as silent:
        for each in (client, silent):
            each.settimeout(60)
            each.connect(f"\0aga/broker/{broker.port}")
        silent.sendall(hello(1)[:9])
        client.sendall(sent)
        assert complaint in client.makefile("rb").read()
        broker.output("agarun", "--hold", "true")


def test_a_daemon_keeps_its_standard_error_in_the_log(broker):
    log = broker.folder / "state/gpu-assigner.log"
    assert Path(f"/proc/{broker.pid}/fd/2").samefile(log)
