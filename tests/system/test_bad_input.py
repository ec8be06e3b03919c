"""A mistake gets one line that names the cause and the remedy."""

import socket
import subprocess

import pytest

from harness.broker import one_line


def assert_fails(result, status, *phrases):
    assert (result.returncode, result.stdout) == (status, "")
    for phrase in phrases:
        assert phrase in one_line(result.stderr)


@pytest.mark.parametrize(
    ("words", "cause", "remedy"),
    [
        ("--frobnicate true", "unknown option '--frobnicate'", "agarun --help"),
        ("--hol true", "unknown option '--hol'", "agarun --help"),
        ("--gpus 9 true", "cannot grant 9 GPUs: the broker has only 2", "ask for 2 or fewer"),
        ("--gpus 2 --on 1 true", "leave only 1", "ask for 1"),
        ("--gpus 0 true", "means no GPU", "--device cpu"),
        ("--gpus 1.5 true", "only one GPU can be split", "a whole number"),
        ("--gpus -1 true", "'-1' is not a number", "like 2 or 0.25"),
        ("--gpus 0,5 true", "'0,5' is not a number", "a decimal point"),
        ("--gpus 4294967297 true", "no machine has so many", "fewer"),
        ("--gpus", "--gpus needs a value", "--gpus N"),
        ("--mem 10Q true", "--mem: '10Q' is not a size", "K, M, G or T"),
        ("--mem 10 true", "'10' is under 1M", "like 10G"),
        ("--mem 9G true", "the largest to be had has 8G", "ask for less"),
        ("--mem 1G --gpus 2 true", "part of one GPU", "not both"),
        ("--on 7 true", "no GPU here is '7'", "gpu_assigner status"),
        ("--on A100 true", "no GPU here is 'A100'", "gpu_assigner status"),
        ("--on 0, true", "no GPU here is ''", "gpu_assigner status"),
        ("--on GPU- true", "several GPUs", "more of it"),
        ("--device tpu true", "'tpu' is not known", "any, gpu, cuda or cpu"),
        ("--hold --device cpu true", "--device cpu rules out", "drop one"),
        ("--hold=yes true", "takes no value", "alone"),
        ("--max-wait soon true", "'soon' is not a duration", "like 90s"),
        (f"--name {'x' * 256} true", "255 bytes", "shorten"),
        ("--hold", "no command", "agarun python train.py"),
        ("no-such-command", "cannot run 'no-such-command'", "PATH"),
        ("/etc/passwd", "Permission denied", "make it executable"),
    ],
)
def test_agarun_options(broker, words, cause, remedy):
    assert_fails(broker.run("agarun", *words.split()), 1, cause, remedy)


@pytest.mark.parametrize(
    "variable",
    [
        "AGA_REQUEST_DEVICE",
        "AGA_ENABLE_AUTO",
        "AGA_USE_RESTART",
        "AGA_INITIAL_DEVICE",
        "AGA_GPU_ALLOC_SERVER_PORT",
    ],
)
def test_agarun_variables(new_broker, variable):
    result = new_broker().run("agarun", "true", env={variable: "may\nbe"})
    assert_fails(result, 1, variable, r"'may\x0abe'")


def test_a_missing_command_is_reported_before_any_wait(broker):
    broker.hold("--gpus", 2)
    assert_fails(broker.run("agarun", "no-such-command"), 1, "cannot run")


def test_a_missing_interpreter(broker):
    script = broker.folder / "script"
    script.write_text("#!/no/such/shell\n")
    script.chmod(0o755)
    assert_fails(broker.run("agarun", script), 1, "the interpreter that it names")


def test_no_broker(new_broker):
    absent = new_broker()
    phrases = (f"no broker is running on port {absent.port}", "gpu_assigner start")
    assert_fails(absent.run("agarun", "true"), 1, *phrases)
    assert_fails(absent.run("gpu_assigner", "status"), 69, *phrases)


@pytest.mark.parametrize(
    ("words", "cause", "remedy"),
    [
        ("", "no command", "--help"),
        ("launch", "unknown command 'launch'", "--help"),
        ("--frobnicate start", "unknown option", "gpu_assigner --help"),
        ("start --frobnicate", "unknown option", "gpu_assigner start --help"),
        ("start --port 5", "--port belongs before", "move it"),
        ("status now", "unexpected 'now'", "--help"),
        ("--port 70000 start", "'70000'", "from 1 to 65535"),
        ("--multinode start", "--multinode is not supported", "docs/admin/clusters.md"),
        ("start --simulate 0", "'0'", "like 2 or 2x8G"),
        ("start --simulate 2x8Q", "'8Q' is not a size", "K, M, G or T"),
        ("start --simulate 2x8", "from 16M to 1T", "like 2x8G"),
        ("start --cpu-memory 64", "under 1M", "like 10G"),
        ("start --scheduler best", "'best' is not known", "choose adaptive, simple"),
        ("start --mem-est-percentile 2", "from 0 to 1", "like 0.9"),
        ("start --state-dir s --simulate 2 --gpu-list 0,5", "no GPU here is '5'", "nvidia-smi"),
    ],
)
def test_gpu_assigner_usage(new_broker, words, cause, remedy):
    assert_fails(new_broker().run("gpu_assigner", *words.split()), 2, cause, remedy)


def start(broker, *before, flags=()):
    return broker.run("gpu_assigner", *before, "start", "--simulate=1", "--state-dir=s", *flags)


def test_the_port_is_taken_by_a_broker(broker):
    assert_fails(start(broker), 75, f"already running on port {broker.port}", "another --port")
    assert (broker.home / ".acb/gpu-assigner.pid").read_text() == f"{broker.pid}\n"
    broker.output("agarun", "true")


def test_the_port_is_taken_by_another_program(new_broker):
    broker = new_broker()
    with socket.create_server(("127.0.0.1", broker.port)):
        assert_fails(start(broker, flags=["--tcp"]), 75, "already in use", "another --port")


def test_a_stale_pid_file(new_broker):
    broker = new_broker()
    # Its pid has gone to another program, which must come to no harm.
    bystander = broker.spawn("cat")
    (broker.folder / "pid").write_text(f"{bystander.pid}\r\n")
    where = ("--pid-file-path", "pid")
    for command in ("status", "stop"):
        result = broker.run("gpu_assigner", *where, command)
        assert_fails(result, 69, "pid file", "is stale", "'gpu_assigner start' replaces it")
    assert "replaced the stale pid file" in broker.start("--simulate", 1, before=where).stderr
    with pytest.raises(subprocess.TimeoutExpired):
        bystander.wait(timeout=0)


def test_a_pid_file_that_is_something_else_is_not_overwritten(new_broker):
    broker = new_broker()
    (broker.folder / "notes").write_text("my notes")
    where = ("--pid-file-path", "notes")
    assert_fails(start(broker, *where), 65, "does not hold a pid", "remove it")
    assert_fails(broker.run("gpu_assigner", *where, "status"), 65, "does not hold a pid")
    assert (broker.folder / "notes").read_text() == "my notes"


def test_a_pid_file_of_another_broker_is_not_overwritten(broker, new_broker):
    theirs = broker.home / ".acb/gpu-assigner.pid"
    assert_fails(start(new_broker(), "--pid-file-path", theirs), 75, f"port {broker.port}")
    assert theirs.read_text() == f"{broker.pid}\n"


def test_folders_that_cannot_be_made(new_broker):
    broker = new_broker()
    assert_fails(start(broker, flags=["--state-dir", "/dev/null/x"]), 73, "--state-dir")
    assert_fails(start(broker, flags=["--log-path", "/dev/null/x"]), 73, "--log-path")
    assert_fails(start(broker, "--pid-file-path", "/dev/null/x"), 73, "--pid-file-path")


@pytest.mark.parametrize("words", ["agarun", "gpu_assigner", "gpu_assigner start"])
def test_help(new_broker, words):
    assert new_broker().output(*words.split(), "--help").startswith(f"Usage: {words} [OPTION...]")
