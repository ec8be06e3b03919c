"""A worker's side of its job: starts the job, calls into it, and ends it."""

import codecs
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing import connection
from pathlib import Path
from typing import IO, Any

from . import child, node
from .handle_table import HandleTable, WorkerChannel
from .node import JobError
from .options import Options
from .payloads import Payload, pack

_LONGEST_NAME = 255  # bytes
_EXIT_SECONDS = 30  # for the program's threads and exit handlers
_EXIT_POLL_SECONDS = 0.01
# Ray cancels a task by an exception, and that interrupts no system call.
_POLL_SECONDS = 0.25
_TAIL = 1000


class _Relay(threading.Thread):
    """Copies the job's output to the worker's current stream, which log_to_file may replace."""

    def __init__(self, pipe: IO[bytes] | None, stream: str) -> None:
        super().__init__(name=f"aga-{stream}", daemon=True)
        self._pipe, self._stream = pipe, stream
        self.tail = ""
        self.start()

    def run(self) -> None:
        assert self._pipe
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with self._pipe:
            while data := os.read(self._pipe.fileno(), 1 << 16):
                text = decoder.decode(data)
                self.tail = (self.tail + text)[-_TAIL:]
                with contextlib.suppress(OSError, ValueError):
                    print(text, end="", file=getattr(sys, self._stream), flush=True)


def _command(name: str, options: Options) -> list[str]:
    if not node.await_broker() and options["--device"] == "any":
        options = {"--device": "cpu"}  # agarun would refuse a share, as there is no GPU
    short_name = name.encode()[:_LONGEST_NAME].decode(errors="ignore")
    words = [word for option in options.items() for word in option]
    # The broker keeps its measurements by command line, so the name must be part of that line.
    program = [sys.executable, "-u", "-m", child.__name__, name]
    return [node.command("agarun"), "--own-job", "--name", short_name, *words, "--", *program]


class Job:
    def __init__(self, name: str, options: Options) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._pid = 0
        self._start(_command(name, options))
        self._relays = (
            _Relay(self._agarun.stdout, "stdout"),
            _Relay(self._agarun.stderr, "stderr"),
        )
        with contextlib.suppress(ConnectionError):  # the call below reports the failure
            self._calls.connection.send(sys.path)
        # Wait with a small call until the job leaves the queue. A large call would block in send(),
        # where it could not be cancelled.
        self._pid = self.call(os.getpid)

    def _start(self, command: list[str]) -> None:
        calls, job_calls = connection.Pipe()
        requests, job_requests = connection.Pipe()
        # The job's end stays open here too, so that closing ours also kills leftover processes.
        self._job_lifeline, self._lifeline = connection.Pipe(duplex=False)
        table = HandleTable()
        self._calls, self._requests = WorkerChannel(calls, table), WorkerChannel(requests, table)
        with job_calls, job_requests:
            descriptors = [end.fileno() for end in (job_calls, job_requests, self._job_lifeline)]
            self._agarun = subprocess.Popen(
                command,
                env={**node.environment(), child.DESCRIPTORS: " ".join(map(str, descriptors))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=descriptors,
            )

    @property
    def has_ended(self) -> bool:
        return self._lifeline.closed

    def _is_running(self) -> bool:
        """Ray kills a worker's children before it shuts an actor down. The keeper carries on."""
        if self._agarun.poll() is None:
            return True
        return self._agarun.returncode == -signal.SIGKILL and Path(f"/proc/{self._pid}").exists()

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Runs `function` in the job. Meanwhile this thread runs the job's calls of Ray."""
        with self._lock:
            if self.has_ended:
                raise self._explain_end()
            answer = self._exchange(pack((function, arguments, keywords)))
        return self._calls.result_in(answer)

    def _exchange(self, call: Payload) -> Payload:
        try:
            self._calls.send(call)
            return self._await_answer()
        except (EOFError, ConnectionError):
            self.close()
            raise self._explain_end() from None
        except BaseException:
            # The call was cancelled. Kill the job, or its late answer would go to the next call.
            self._agarun.terminate()
            self._kill()
            raise

    def _await_answer(self) -> Payload:
        ends = (self._calls.connection, self._requests.connection)
        while self._calls.connection not in (ready := connection.wait(ends, _POLL_SECONDS)):
            if ready:
                self._requests.answer(self._requests.receive())
            elif not self._is_running() and not self._calls.connection.poll():
                raise EOFError  # a fork of the job has kept the channel open
        return self._calls.receive()

    def close(self) -> None:
        """Returns when the job's process has ended, and so has let go of the GPU."""
        self._calls.connection.close()
        self._requests.connection.close()
        end = time.monotonic() + _EXIT_SECONDS
        try:
            while self._is_running() and time.monotonic() < end:
                time.sleep(_EXIT_POLL_SECONDS)
        finally:
            self._kill()

    def _kill(self) -> None:
        self._lifeline.close()
        self._job_lifeline.close()
        self._agarun.wait()
        for relay in self._relays:
            relay.join(1)  # a daemon that the job has left may keep the pipe open

    def _explain_end(self) -> JobError:
        status = self._agarun.returncode
        if status < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            how = f"ended with status {status}"
        last_line = self._relays[1].tail.rstrip().rpartition("\n")[2]
        words = f"; the last line on its stderr was: {last_line}" if last_line else ""
        return JobError(f"the job of {self._name} {how}{words}")
