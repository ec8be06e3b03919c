"""The program that agarun runs.

It answers the worker's calls in its main thread, because a job migrates only if PyTorch is imported
there.
"""

import contextlib
import fcntl
import os
import select
import signal
import sys
from multiprocessing.connection import Connection

DESCRIPTORS = "AGA_RAY_DESCRIPTORS"


def _end_with_worker(lifeline: int) -> None:
    """Has the kernel kill this process group when the worker's end of the pipe closes.

    This needs no thread, so it works even if the program is stuck.
    """
    os.setpgid(0, 0)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    closed = select.poll()
    closed.register(lifeline)
    if closed.poll(0):
        sys.exit(1)


def main() -> None:
    calls, requests, lifeline = descriptors = [
        int(fd) for fd in os.environ.pop(DESCRIPTORS).split()
    ]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    _end_with_worker(lifeline)

    connection = Connection(calls)
    workers_path = connection.recv()
    sys.path[:] = dict.fromkeys(workers_path + sys.path[1:])

    from . import proxies  # only now, since this imports Ray from the worker's sys.path

    proxies.connect(Connection(requests))
    channel = proxies.JobChannel(connection)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            channel.answer(channel.receive())


if __name__ == "__main__":
    main()
