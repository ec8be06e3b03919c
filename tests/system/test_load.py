"""The broker with very many clients. `make bench` has the figures."""

import contextlib
import json
import os
import select
import threading

import pytest

from harness import wire
from harness.product import require
from harness.waiting import has_ended, process_state, wait_until

GREEDY, MODEST = 54321, 54322
WAIT, GRANTED, QUEUED = 2, 3, 1
ENTER = 8


@pytest.fixture
def join():
    """Begins a job, and gives its socket."""

    def connect(broker, name, uid=None, **hello):
        own = os.geteuid()
        os.seteuid(own if uid is None else uid)
        try:
            client = stack.enter_context(wire.connect(broker.port))
        finally:
            os.seteuid(own)
        client.sendall(wire.encode(wire.HELLO, version=1, name=name, **hello))
        assert wire.decode(wire.receive(client))[0] == wire.WELCOME
        return client

    with contextlib.ExitStack() as stack:
        yield connect


def request_status(client):
    kind, fields = wire.decode(wire.receive(client))
    assert kind == wire.REQUEST_STATUS
    return fields


def request(client, kind, **fields):
    client.sendall(wire.encode(kind, **fields))
    return wire.number(request_status(client), "request_status")


def has_news(client):
    return bool(select.select([client], [], [], 0)[0])


def test_each_job_has_all_its_fields(broker, join):
    names = ["same", "same", 'caf\u00e9 "\n\x1b', "same", "idle", "same"]
    for name in names:
        client = join(broker, name)
        if name != "idle":
            request(client, wire.ASK, mode=WAIT)
    text = broker.output("gpu_assigner", "status", "--json")
    jobs = json.loads(text)["jobs"]
    assert [job["name"] for job in jobs] == names
    assert [job["place"] for job in jobs] == [None, None, 1, 2, None, 3]
    assert [len(job["gpus"]) for job in jobs] == [1, 1, 0, 0, 0, 0]
    assert [job["state"] for job in jobs] == ["gpu", "gpu", "waiting", "waiting", "idle", "waiting"]
    assert all(list(job) == list(jobs[0]) and job["user"] == jobs[0]["user"] for job in jobs)
    assert text.lower() == json.dumps(json.loads(text), indent=2).lower()


def test_the_answer_to_stop_is_whole_though_it_outgrows_the_socket(broker, join):
    for _ in range(800):
        request(join(broker, "a job with a long name" * 5), wire.ASK, mode=WAIT)
    with wire.connect(broker.port) as client:
        client.sendall(wire.encode(wire.HELLO, version=1))
        assert wire.decode(wire.receive(client))[0] == wire.WELCOME
        client.sendall(wire.encode(wire.STOP))
        wait_until(
            lambda: has_news(client) and process_state(broker.pid) != "R", "the socket is full"
        )
        _, fields = wire.decode(wire.receive(client))
    assert len(json.loads(wire.text(fields, "text"))["jobs"]) == 800
    wait_until(lambda: has_ended(broker.pid), "the broker has ended")


def test_a_step_forward_is_told_only_near_the_front_but_status_is_exact(simulate, join):
    broker = simulate("1")
    clients = [join(broker, "job") for _ in range(101)]
    for client in clients:
        request(client, wire.ASK, mode=WAIT)
    clients[1].close()
    wait_until(lambda: broker.status()["jobs"][-1]["place"] == 99, "the last has moved up")
    assert "number 9 in" in wire.text(request_status(clients[10]), "text")
    assert sum(map(has_news, clients[64:])) <= 10


def test_a_long_line_for_the_host_is_served_in_order(simulate, join):
    broker = simulate("1", "--cpu-cores", 1)
    broker.hold()
    first, *line = (join(broker, "job", role=1) for _ in range(400))
    assert request(first, ENTER) != QUEUED
    assert all(request(client, ENTER) == QUEUED for client in line)
    first.close()
    for client in line[:100]:
        while wire.number(request_status(client), "request_status") == QUEUED:
            continue
        client.close()
    assert sum(job["state"] == "waiting" for job in broker.status()["jobs"]) >= 298


@pytest.mark.full
def test_a_user_who_floods_is_read_less_often_and_is_served_afterwards(broker, join):
    require(os.geteuid() == 0, "root, to act as other users")
    modest, greedy = join(broker, "modest", MODEST), join(broker, "greedy", GREEDY)
    enough = threading.Event()
    os.setpriority(os.PRIO_PROCESS, broker.pid, 8)  # on a busy host the flood must still outrun it

    def flood(client):
        while not enough.is_set():
            client.sendall(wire.encode(wire.RELEASE) * 2000)
            client.sendall(wire.encode(wire.ASK, sequence=0xA6A6A6A6A6A6A6A6))
            answers = b""
            while b"\xa6" * 8 not in answers:
                answers += (more := client.recv(1 << 20))
                assert more, "the flooder was cut off"

    def is_passed_over():
        """Otherwise a message is read in the round of the event loop that follows it."""
        greedy.sendall(wire.encode(wire.RELEASE))
        for _ in range(3):
            assert request(modest, wire.ASK, mode=WAIT) == GRANTED
            request(modest, wire.RELEASE)
        passed = not has_news(greedy)
        request_status(greedy)
        return passed

    floods = [threading.Thread(target=flood, args=[join(broker, "x", GREEDY)]) for _ in range(4)]
    for thread in floods:
        thread.start()
    try:
        wait_until(is_passed_over, "the flooding user has to wait", deadline=120)
    finally:
        enough.set()
        for thread in floods:
            thread.join()
    wait_until(lambda: not is_passed_over(), "it is read at once again")
    assert request(greedy, wire.ASK, mode=WAIT) == GRANTED
