"""The config file: reading it as people save it, and reading it again."""

import os
import signal
from pathlib import Path

import pytest

from harness.broker import one_line
from harness.waiting import has_ended, wait_until


def write(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    path.chmod(0o644)
    return path


class Lab:
    """A broker with a config file, which it was given by a relative name."""

    def __init__(self, broker, text, flags):
        self.broker = broker
        self.file = write(broker.folder / "aga.conf", text)
        broker.start("--simulate", "2x8G", "--config", "aga.conf", *flags)

    def reload(self, text, *flags):
        write(self.file, text)
        return self.broker.run("gpu_assigner", "reload", *flags)

    def grants(self, *flags):
        return self.broker.run("agarun", "--hold", "--max-wait", 0, *flags, "true").returncode == 0

    def queue(self, name, *flags):
        job = self.broker.spawn("agarun", "--hold", "--name", name, *flags, "cat")
        return job, self.broker.wait_for(name, "waiting")["id"]


@pytest.fixture
def lab(new_broker):
    return lambda text, *flags: Lab(new_broker(), text, flags)


ME = os.geteuid()
CLEAN = f"# Our rules\nscheduler = reserving\nuser-limit = 2, {ME}=0.5\nswap-memory = 10G\n"
AS_SAVED = {
    "clean": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": "\ufeff" + CLEAN,
    "no last newline": CLEAN.rstrip(),
    "capitals": CLEAN.upper(),
    "no spaces": CLEAN.replace(" ", ""),
    "stray spaces": CLEAN.replace("=", " \t= ").replace("\n", " \t\n  "),
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n \n;;\n"),
    "semicolons at the ends": CLEAN.replace("\n", ";\n").replace("#", ";"),
    "comments at the ends": CLEAN.replace("\n", "  # why = so; there\n"),
    "Latin-1 in a comment": CLEAN.replace("Our", "Zo\u00eb's").encode("latin-1"),
    "quotes": CLEAN.replace(" = ", ' = "').replace("\n", '"\n'),
    "underscores": CLEAN.replace("-", "_"),
    "dashes": CLEAN.replace("\ns", "\n--s"),
    "10 GB": CLEAN.replace("10G", "10 GB"),
    "10GiB": CLEAN.replace("10G", "10GiB"),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_means_the_same_however_it_was_saved(lab, form):
    ours = lab(AS_SAVED[form])
    status = ours.broker.status()
    assert (status["scheduler"], status["swap_memory"]) == ("reserving", 10 << 30)
    assert ours.grants("--gpus", 0.5) and not ours.grants("--gpus", 0.6)


MISTAKES = [
    ("colour = red", "there is no setting 'colour'"),
    ("Idle_After = 2h", "idle-after was set on line 1 already"),
    ("foreground = yes", "give it as --foreground"),
    ("config = /etc/aga.conf", "give it as --config"),
    ("[policy]", "no sections"),
    ("longest-hold: 7d", "write NAME = VALUE"),
    ("= 7d", "write NAME = VALUE"),
    ("longest-hold =  # to do", "has no value"),
    ("longest-hold = 24", "has no unit"),
    ("longest-hold = 1,5d", "decimal point"),
    ("longest-hold = 0h", "not from 1ms"),
    ("longest-hold = 1m", "minutes or months"),
    ("keep-history = 6M", "minutes or months"),
    ("foreign-margin = 1,5 GB", "decimal point"),
    ("foreign-margin = 512", "give a unit"),
    ("user-limit = 1,5", "decimal comma"),
    ("user-limit = root=1,5", "decimal comma"),
    ("user-limit = 1, 5", "two of the limits name no user"),
    ("administrators = root ; daemon", "use ',' or '#'"),
    ("administrators = no-such-user", "there is no user 'no-such-user'"),
    ("administrators = @no-such-group", "there is no group 'no-such-group'"),
    ("administrators = all", "'all' is not allowed"),
    ("idle-holders = kill", "choose flag, ignore or end"),
    ("metrics = yes", "write [HOST:]PORT"),
    ("tcp = maybe", "choose yes or no"),
    ("state-dir = ~/aga", "not an absolute path"),
    ("\x1b[2J = 1", r"\x1b[2j"),
    ("t\0c\0p\0", "save the file as UTF-8"),
]


def test_each_mistake_is_named_with_its_line(new_broker):
    unstarted = new_broker()
    for line, words in MISTAKES:
        file = write(unstarted.folder / "aga.conf", f"idle-after = 1h\r\n\r\n{line}\r\n")
        result = unstarted.run("gpu_assigner", "reload", "--check", file)
        assert result.returncode == 78, line
        assert f"{file}: line 3: " in one_line(result.stderr) and words in result.stderr, line


@pytest.mark.parametrize("mode", [0o664, 0o646])
def test_no_broker_starts_with_a_file_that_others_can_write(new_broker, mode):
    broker = new_broker()
    write(broker.folder / "aga.conf", CLEAN).chmod(mode)
    result = broker.run("gpu_assigner", "start", "--simulate", 1, "--config", "aga.conf")
    assert result.returncode == 78 and "chmod go-w" in one_line(result.stderr)
    assert broker.run("gpu_assigner", "status").returncode == 69


def test_what_is_no_config_file_is_refused(new_broker):
    unstarted = new_broker()
    write(unstarted.folder / "huge", "#" * (2 << 20))
    for name, words in [("missing", "No such file"), (".", "regular"), ("huge", "over 1M")]:
        result = unstarted.run("gpu_assigner", "reload", "--check", name)
        assert result.returncode == 78 and words in one_line(result.stderr)


def test_a_broker_reads_no_file_but_its_own(broker):
    result = broker.run("gpu_assigner", "reload")
    assert result.returncode == 78 and "--config" in one_line(result.stderr)
    assert broker.run("gpu_assigner", "reload", write(broker.folder / "new", CLEAN)).returncode == 2


@pytest.mark.parametrize("limit", ["1", f"{ME}=1"])
def test_a_limit_that_is_removed_lets_a_waiting_job_in(lab, limit):
    ours = lab(f"user-limit = {limit}")
    ours.broker.hold()
    ours.queue("second")
    assert ours.reload("", "--check").stdout == f"{ours.file} is valid, with 0 settings\n"
    assert ours.broker.job("second")["state"] == "waiting"
    result = ours.reload("")
    assert (result.returncode, result.stderr) == (0, "") and "is reloaded" in result.stdout
    ours.broker.wait_for("second", "gpu")


def test_a_bad_file_changes_nothing(lab):
    ours = lab("user-limit = 1")
    for line, words in [("colour = red", "line 2"), ("short-gpus = 7", "line 2: short-gpus")]:
        result = ours.reload(f"scheduler = simple\n{line}")
        assert result.returncode == 78 and words in one_line(result.stderr)
        assert ours.broker.status()["scheduler"] == "adaptive" and not ours.grants("--gpus", 2)
    assert ours.reload("scheduler = simple").returncode == 0
    assert ours.broker.status()["scheduler"] == "simple" and ours.grants("--gpus", 2)


@pytest.mark.parametrize("name", ["gpu-list", "short-gpus"])
def test_a_gpu_that_the_machine_lacks_is_named_with_its_line(new_broker, name):
    broker = new_broker()
    file = write(broker.folder / "aga.conf", f"simulate = 2\n{name} = 7\n")
    start = ("gpu_assigner", "start", "--state-dir", broker.folder / "state", "--config", file)
    assert f"{file}: line 2: {name}: no GPU here is '7'" in broker.run(*start).stderr
    assert f": --{name}: no GPU here is '8'" in broker.run(*start, f"--{name}", 8).stderr


def test_options_override_the_file_after_a_reload_too(lab):
    text = f"user-limit = {ME}=2\nscheduler = simple"
    ours = lab(text, "--user-limit=1", "--scheduler", "reserving")
    assert not ours.grants("--gpus", 2)
    assert one_line(ours.reload(text).stderr).endswith("override these: scheduler,user-limit")
    assert ours.broker.status()["scheduler"] == "reserving" and not ours.grants("--gpus", 2)


def test_it_says_which_changes_need_a_restart(lab):
    ours = lab("swap-memory = 1G\ncpu-cores = 1\nverbose = yes")
    result = ours.reload("swap-memory = 2G\ncpu-cores = 1\nuser-limit = 1")
    assert one_line(result.stderr).endswith("restarted: swap-memory,verbose")
    assert ours.broker.status()["swap_memory"] == 1 << 30 and not ours.grants("--gpus", 2)


@pytest.mark.parametrize("rule", ["user-limit = 1", "short-gpus = 1"])
def test_a_waiting_job_that_is_now_ruled_out_is_refused_and_grants_stand(lab, rule):
    ours = lab("")
    holder = ours.broker.hold("--gpus", 2)
    large, number = ours.queue("large", "--gpus", 2)
    ours.queue("small")
    assert one_line(ours.reload(rule).stderr).endswith(f"were refused (1): {number}")
    assert "policy has changed" in large.communicate()[1] and large.returncode == 1
    assert len(ours.broker.job("holder")["gpus"]) == 2
    holder.communicate()
    ours.broker.wait_for("small", "gpu")


def test_a_job_at_work_on_the_cpu_keeps_its_place_and_blocks_nobody(lab, puppet):
    ours = lab("")
    holder = ours.broker.hold("--gpus", 2)
    worker = puppet(ours.broker, "worker").does("enqueue")
    number = ours.broker.wait_for("worker", "cpu")["id"]
    assert one_line(ours.reload("user-limit = 0.5").stderr).endswith(f"changes (1): {number}")
    holder.communicate()
    ours.broker.hold("--gpus", 0.5, name="half")
    assert "per-user GPU limit" in ours.broker.job("worker")["reason"]
    ours.reload("")
    worker.does("acquire -1")


def hang_a_reload(ours):
    """Opening a FIFO that nobody writes blocks, as any call does on a dead file server."""
    ours.file.unlink()
    os.mkfifo(ours.file)
    asker = ours.broker.spawn("gpu_assigner", "reload")
    threads = Path(f"/proc/{ours.broker.pid}/task")
    wait_until(
        lambda: any(name.read_text() == "reload\n" for name in threads.glob("*/comm")),
        "the broker is reading",
    )
    return asker


def test_a_hung_disk_holds_up_neither_grants_nor_a_stop(lab):
    ours = lab("")
    asker = hang_a_reload(ours)
    asker.send_signal(signal.SIGKILL)
    assert ours.grants("--gpus", 2)
    ours.broker.output("gpu_assigner", "stop")
    wait_until(lambda: has_ended(ours.broker.pid), "the broker has ended")


@pytest.mark.full
def test_a_hung_reload_is_given_up_and_the_next_one_works(lab):
    ours = lab("")
    asker = hang_a_reload(ours)
    assert "was not read within" in asker.communicate()[1] and asker.returncode == 78
    ours.file.unlink()
    assert ours.reload("user-limit = 1").returncode == 0 and not ours.grants("--gpus", 2)
