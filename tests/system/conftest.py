import pytest

from harness.puppet import Puppet


@pytest.fixture
def puppet(program):
    """Starts a libaga program with an open handle, after `launcher` or else on its own."""

    def start(broker, name="puppet", launcher=(), env=None):
        env = {**({} if launcher else broker.exports()), **(env or {})}
        return Puppet(broker.spawn(*launcher, program("puppet"), env=env)).does(f"open {name}")

    return start
