"""Anyone can bind a broker's name first. Whatever it then says, clients run nothing of its own."""

import contextlib
import json
import os
import socket
import threading

import pytest

from harness import wire
from harness.broker import one_line
from harness.product import PREFIX, require

ENTER = 8
INDICES_TAG = 21
GRANTED = 3
UUID = "GPU-01234567-89ab-cdef-0123-456789abcdef"
OTHER_USER = 61001
JOB = {"SLURM_JOB_ID": "42"}


class FalseBroker:
    """Grants whatever is asked, with the given words."""

    def __init__(self, port, uid=None, machine="", error=None, gpus=UUID, indices=""):
        welcome = wire.encode(wire.WELCOME, version=1, job=1, key=1, machine=machine)
        self.welcome = wire.encode(wire.ERROR, text=error) if error else welcome
        self.gpus, self.indices = gpus, indices
        self.greetings = 0
        own = os.geteuid()
        os.seteuid(uid or own)  # clients are told who called listen()
        try:
            self.listener = wire.listen(port)
        finally:
            os.seteuid(own)
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while client := wire.accept(self.listener):
                threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def grant(self, sequence):
        most = wire.encode(
            wire.REQUEST_STATUS, sequence=sequence, request_status=GRANTED, gpus=self.gpus
        )
        indices = wire.frame(INDICES_TAG, self.indices.encode() + b"\0")
        return wire.frame(wire.REQUEST_STATUS, most[wire.HEADER.size :] + indices)

    def serve(self, client):
        with client, contextlib.suppress(OSError):
            while message := wire.receive(client):
                kind, fields = wire.decode(message)
                if kind == wire.HELLO:
                    self.greetings += 1
                    client.sendall(self.welcome)
                elif kind in (wire.ASK, ENTER):
                    client.sendall(self.grant(wire.number(fields, "sequence")))

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


@pytest.fixture
def user(new_broker):
    return new_broker()


@pytest.fixture
def impersonate(user):
    with contextlib.ExitStack() as brokers:
        yield lambda port=user.port, **words: brokers.enter_context(
            contextlib.closing(FalseBroker(port, **words))
        )


def variables(user, *command):
    return dict(entry.split("=", 1) for entry in user.output(*command).split("\0") if entry)


def test_all_that_it_can_put_on_a_search_path_is_this_installations_own(user, impersonate):
    impersonate(machine="evil", indices="7")
    before = variables(user, "env", "-0")
    in_job = variables(user, "agarun", "--hold", "--gpus", 0.5, "env", "-0")
    assert in_job["AGA_GPU_UUIDS"] == UUID
    for after in (in_job, before | user.exports()):
        assert [name for name in after if after[name] == "evil"] == ["AGA_SIM_MACHINE"]
        for name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD"):
            added = set(after.get(name, "").split(":")) - set(before.get(name, "").split(":"))
            assert all(entry.startswith(f"{PREFIX}/lib/aga/") for entry in added), added


@pytest.mark.parametrize(
    "machine", ["../../tmp/x", "x';touch ran;'", "$(touch ran)", "a\nb", "a:b"]
)
def test_a_machines_name_is_a_name(user, impersonate, machine):
    impersonate(machine=machine)
    exports = user.run("gpu_assigner", "env")
    assert exports.returncode == 76 and not exports.stdout
    refused = user.run("agarun", "--hold", "touch", "ran")
    assert refused.returncode == 1 and "cannot be the name" in one_line(refused.stderr)
    assert not (user.folder / "ran").exists()


@pytest.mark.parametrize(
    "words",
    [
        {"gpus": f"{UUID} --privileged"},
        {"gpus": f"{UUID}\nquit"},
        {"gpus": f"{UUID},$(id)"},
        {"gpus": "GPU-../../etc"},
        {"gpus": "GPU-" + "a" * 200},
        {"gpus": ",".join([UUID] * 65)},
        {"indices": "0;id"},
        {"indices": "0,"},
    ],
)
def test_lists_of_gpus_hold_nothing_else(user, impersonate, words):
    impersonate(**words)
    refused = user.run("agarun", "--hold", "--max-wait", 5, "touch", "ran")
    assert refused.returncode == 1 and "not an AGA broker" in one_line(refused.stderr)
    assert not (user.folder / "ran").exists()


@pytest.mark.parametrize("command", [("agarun", "true"), ("gpu_assigner", "env")])
def test_its_words_do_not_act_on_a_terminal_or_reach_a_shell(user, impersonate, command):
    impersonate(error="\x1b]0;title\a\ntouch ran")
    refused = user.run(*command)
    assert refused.returncode and not refused.stdout
    assert one_line(refused.stderr).endswith(r"\x1b]0;title\x07\x0atouch ran")


def test_a_client_that_wants_a_private_broker_says_nothing_to_anothers(user, impersonate):
    require(os.geteuid() == 0, "root, to act as another user")
    false = impersonate(uid=OTHER_USER)
    refused = user.run("agarun", "--hold", "true", env={"AGA_PRIVATE": "1"})
    assert refused.returncode == 1 and f"is user {OTHER_USER}'s" in one_line(refused.stderr)
    assert false.greetings == 0
    user.output("agarun", "--hold", "true")


def test_nobody_else_can_stand_in_for_a_batch_jobs_broker(user, impersonate):
    require(os.geteuid() == 0, "root, to act as another user")
    user.start("--simulate", "1")
    user.output("gpu_assigner", "start", "--state-dir", "own", "--simulate", "1", env=JOB)
    script = "echo in; read go; agarun true"
    job = user.spawn("agarun", "--device", "cpu", "sh", "-c", script, env=JOB)
    job.stdout.readline()
    machine = user.output("sh", "-c", 'eval "$(gpu_assigner env)"; echo $AGA_SIM_MACHINE', env=JOB)
    user.output("gpu_assigner", "stop", env=JOB)
    user.output(PREFIX / "lib/aga/sim/aga-sim", "destroy", machine)

    false = impersonate(port=machine.rpartition("-")[2], uid=OTHER_USER)
    assert json.loads(user.output("gpu_assigner", "status", "--json", env=JOB))["pid"] == user.pid
    assert f"is user {OTHER_USER}'s" in job.communicate("\n")[1]
    assert false.greetings == 0
