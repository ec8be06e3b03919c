from pathlib import Path

import pytest

from pytorch.puppets import Blockers, Puppet

PUPPET = Path(__file__).parent / "programs/puppet.py"


@pytest.fixture
def puppet():
    def start(broker, *flags, name="puppet", env=None, agarun=True):
        command = ("agarun", "--name", name, *flags) if agarun else ()
        return Puppet(broker, command, PUPPET, name if agarun else PUPPET.name, env)

    return start


@pytest.fixture
def blockers(broker):
    return Blockers(broker)
