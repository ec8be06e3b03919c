"""agarun is like nice: each test here must pass the same with it and without it."""

import os
import pty
import re
import select
import signal
import sys
import time

import pytest

from harness.waiting import DEADLINE, has_ended, process_state, read_line, wait_until

# Prints each signal that it catches. Real-time SIGRTMIN is a marker that is delivered last.
CATCHER = """
import os, signal, sys
caught = {getattr(signal, name) for name in sys.argv[1:]} | {signal.SIGRTMIN}
signal.pthread_sigmask(signal.SIG_BLOCK, caught)
print("ready", os.getpid(), flush=True)
while True:
    print("got", signal.Signals(signal.sigwait(caught)).name, flush=True)
"""


@pytest.fixture(params=[(), ("agarun",), ("agarun", "--hold")], ids=["plain", "agarun", "held"])
def launcher(request):
    return request.param


class Terminal:
    """An interactive bash, with job control, on a pseudo-terminal."""

    def __init__(self, broker, launcher):
        self.launcher = " ".join(launcher)
        self.fd, inner = pty.openpty()
        (broker.folder / "catcher.py").write_text(CATCHER)
        shell = ("setsid", "--ctty", "--wait", "bash", "--norc", "--noediting", "-i")
        env = {"PS1": "prompt> ", "LC_ALL": "C"}
        self.shell = broker.spawn(*shell, env=env, stdin=inner, stdout=inner, stderr=inner)
        os.close(inner)
        self.unread = ""
        self.expect("prompt> ")

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def launch(self, command):
        self.type(f"{self.launcher} {command}\n")

    def expect(self, pattern):
        """Returns the match, whose `string` begins where the last one ended."""
        end = time.monotonic() + DEADLINE
        while not (match := re.search(pattern, self.unread)):
            ready = select.select([self.fd], [], [], max(0, end - time.monotonic()))[0]
            assert ready, f"gave up waiting for {pattern!r} in {self.unread!r}"
            self.unread += os.read(self.fd, 4096).decode()
        self.unread = self.unread[match.end() :]
        return match

    def last_status(self):
        self.expect("prompt> ")
        self.type("echo status=$?\n")
        status = int(self.expect(r"status=(\d+)\s").group(1))
        self.expect("prompt> ")
        return status

    def launch_catcher(self, names=""):
        self.launch(f"{sys.executable} catcher.py {names}")
        return int(self.expect(r"ready (\d+)\s").group(1))


@pytest.fixture
def terminal(broker, launcher):
    terminal = Terminal(broker, launcher)
    yield terminal
    os.close(terminal.fd)


def test_ctrl_c_ends_the_program_and_the_loop_around_it(terminal):
    terminal.type(f"for i in 1 2; do {terminal.launcher} sh -c 'echo up$0; exec cat' $i; done\n")
    terminal.expect("up1")
    terminal.type("\x03")
    assert terminal.last_status() == 130


@pytest.mark.parametrize(
    ("key", "name"), [("\x03", "SIGINT"), ("\x1c", "SIGQUIT"), ("\x1a", "SIGTSTP")]
)
def test_a_key_that_the_program_handles_reaches_it_once(terminal, key, name):
    pid = terminal.launch_catcher(name)
    for _ in range(3):
        terminal.type(key)
        terminal.expect(f"got {name}")
    os.kill(os.getpgid(pid), signal.SIGRTMIN)
    assert name not in terminal.expect("got SIGRTMIN").string
    os.kill(pid, signal.SIGKILL)
    assert terminal.last_status() == 137


def test_ctrl_z_stops_the_job_and_fg_and_bg_resume_it(terminal):
    terminal.launch("sh -c 'echo pid=$$; exec sed -u s/^/read:/'")
    pid = int(terminal.expect(r"pid=(\d+)\s").group(1))
    for word in ("one", "two"):
        terminal.type("\x1a")
        terminal.expect("Stopped")
        assert terminal.last_status() == 128 + signal.SIGTSTP
        assert process_state(pid) == "T"
        terminal.type("fg\n")
        wait_until(lambda: process_state(pid) != "T", "it runs again")
        terminal.type(f"{word}\n")
        terminal.expect(f"read:{word}")

    # In the background it stops again, for reading the terminal.
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("bg; wait %1\n")
    terminal.expect("prompt> ")
    assert terminal.last_status() == 128 + signal.SIGTTIN
    terminal.type("kill %1\n")
    wait_until(lambda: has_ended(pid), "the stopped job has ended")


def test_the_program_has_the_terminal(terminal):
    check = (
        "import os; print('tty', [os.isatty(i) for i in range(3)], os.tcgetpgrp(0) == os.getpgrp())"
    )
    terminal.launch(f'{sys.executable} -c "{check}"')
    terminal.expect(r"tty \[True, True, True\] True")


def test_closing_the_terminal_hangs_up_on_the_program(broker, launcher):
    terminal = Terminal(broker, launcher)
    pid = terminal.launch_catcher()
    os.close(terminal.fd)
    wait_until(lambda: has_ended(pid), "the program has ended")


def test_ctrl_c_reaches_a_program_that_makes_its_own_group(terminal):
    terminal.launch("timeout 100 sh -c 'echo up$?; exec sleep 100'")
    terminal.expect("up0")
    terminal.type("\x03")
    assert terminal.last_status() == 130


def test_pipes_and_death_by_sigpipe_on_a_terminal(terminal):
    run = terminal.launcher
    terminal.type(f"{run} yes | {run} head -1; echo statuses=${{PIPESTATUS[*]}}\n")
    terminal.expect("statuses=141 0")


def test_ctrl_c_while_waiting_for_a_gpu(broker):
    broker.hold("--gpus", 2)
    terminal = Terminal(broker, ("agarun", "--hold"))
    terminal.launch("true")
    terminal.expect("number 1 in the queue")
    terminal.type("\x03")
    assert terminal.last_status() == 130
    wait_until(lambda: not broker.job("true"), "it has left the queue")
    os.close(terminal.fd)


@pytest.mark.parametrize("to_group", [False, True])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGWINCH"])
def test_a_signal_reaches_the_program_once(broker, launcher, name, to_group):
    job = broker.spawn(*launcher, sys.executable, "-c", CATCHER, name)
    read_line(job.stdout)
    for _ in range(20):
        os.kill(-job.pid if to_group else job.pid, getattr(signal, name))
        assert read_line(job.stdout) == f"got {name}"
    job.send_signal(signal.SIGRTMIN)
    assert read_line(job.stdout) == "got SIGRTMIN"


@pytest.mark.parametrize("status", [0, 1, 75, 130, 255])
def test_the_exit_status_is_the_programs(broker, launcher, status):
    assert broker.run(*launcher, "sh", "-c", f"exit {status}").returncode == status


@pytest.mark.parametrize("name", ["KILL", "TERM", "INT", "SEGV", "PIPE", "USR2"])
def test_death_by_signal_is_death_by_that_signal(broker, launcher, name):
    result = broker.run(*launcher, "sh", "-c", f"ulimit -c 0; kill -{name} $$")
    assert (result.returncode, result.stderr) == (-getattr(signal, f"SIG{name}"), "")


def test_a_program_that_stops_itself_stops_the_job(broker, launcher):
    job = broker.spawn(*launcher, "sh", "-c", "echo $$; kill -STOP $$; echo resumed")
    pid = int(read_line(job.stdout))
    wait_until(lambda: process_state(job.pid) == "T", "the job is stopped")
    os.kill(pid, signal.SIGCONT)
    assert job.communicate(timeout=60)[0] == "resumed\n"


def test_arguments_and_streams_pass_untouched(broker, launcher):
    words = ["", "--hold", "a b", "*", "-h", "né\n"]
    script = 'cat; printf "[%s]" "$@"; echo oops >&2'
    result = broker.run(*launcher, "sh", "-c", script, "sh", *words, input="in\0put")
    assert result.stdout == "in\0put" + "".join(f"[{word}]" for word in words)
    assert result.stderr == "oops\n"


def test_a_stream_that_the_program_closes_is_closed(broker, launcher):
    job = broker.spawn(*launcher, "sh", "-c", "exec >&- 2>&-; read line")
    for stream in (job.stdout, job.stderr):
        assert select.select([stream], [], [], DEADLINE)[0] and stream.read() == ""
    assert job.poll() is None


def test_descriptors_are_neither_lost_nor_added(broker, launcher):
    script = 'exec <&- 2>&- 7</dev/null; exec "$@" sh -c "ls /proc/\\$\\$/fd"'
    assert broker.output("sh", "-c", script, "sh", *launcher).split() == ["1", "7"]


def test_ignored_and_blocked_signals_are_inherited(broker, launcher):
    prepare = ("env", "--ignore-signal=HUP,CHLD", "--block-signal=USR1")
    show = ("grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status")
    assert broker.output(*prepare, *launcher, *show) == broker.output(*prepare, *show)
