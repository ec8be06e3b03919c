"""PyTorch jobs that a test drives, and the jobs that stand in their way."""

import json
import textwrap

from harness.waiting import read_line, wait_until

# Stands in for the broker's request, so that a test chooses its moment.
ASKED_TO_MOVE_OFF = """
    from adaptive_gpu_allocator import _libaga

    should_move = _libaga.Handle.should_move
    _libaga.Handle.should_move = lambda handle: (
        bool(_libaga._call("aga_gpu_count", handle._aga)) or should_move(handle)
    )

    def stop_asking():
        _libaga.Handle.should_move = should_move
"""


class Puppet:
    """A PyTorch job that runs the code it is called with. Starting one takes seconds."""

    def __init__(self, broker, command, program, name, env):
        self.broker = broker
        self.name = name
        self.log = broker.folder / f"{name}.stderr"
        with self.log.open("w") as log:
            self.process = broker.spawn(*command, "python", program, env=env, stderr=log)
        self.pid = self("import os; os.getpid()")

    def __call__(self, code):
        self.send(code)
        return self.value()

    def send(self, code):
        print(json.dumps(textwrap.dedent(code)), file=self.process.stdin, flush=True)

    def answer(self):
        try:
            return json.loads(read_line(self.process.stdout))
        except AssertionError as error:
            raise AssertionError(f"{error}; the job said: {self.said()}") from None

    def value(self):
        answer = self.answer()
        assert "error" not in answer, answer["trace"]
        return answer["value"]

    def error(self, code):
        self.send(code)
        return self.answer().get("error", "no error")

    def said(self):
        return self.log.read_text().splitlines()

    def status(self):
        return self.broker.job(self.name)

    def memory(self):
        """By the driver's account: the bytes allocated on each GPU where it has a context."""
        return {
            gpu["uuid"]: process["allocated_bytes"]
            for gpu in self.broker.devices()
            for process in gpu["processes"]
            if process["pid"] == self.pid
        }

    def holds_nothing(self):
        return not any(self.memory().values()) and not self.status()["gpus"]


class Blockers:
    """Other jobs, which hold every GPU but the one that the test leaves free."""

    def __init__(self, broker):
        self.broker = broker
        self.uuids = broker.uuids()
        self.holders = {}

    def leave_free(self, free):
        for uuid in self.uuids:
            if uuid != free and uuid not in self.holders:
                self.holders[uuid] = self.broker.hold("--on", uuid, name=uuid)
        if free in self.holders:
            self.holders.pop(free).communicate()
            wait_until(lambda: not self.broker.job(free), "the holder has gone")

    def take_all(self):
        self.leave_free(None)

    def ever_used(self):
        return [gpu["uuid"] for gpu in self.broker.devices() if gpu["most_processes"]]
