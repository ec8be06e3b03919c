"""What agarun tells the interposer: whether the job may be swapped, and its share."""

import pytest

from harness.broker import GIB, one_line

AUTO = {"AGA_ENABLE_AUTO": "1"}
SHOW_LEDGER = ("sh", "-c", "readlink $AGA_JOB_LEDGER; wc -c <$AGA_JOB_LEDGER; ls -l /proc/$$/fd/")


def environment(broker, *words, env=None):
    listing = broker.output("agarun", *words, "env", "-0", env=env)
    return dict(entry.split("=", 1) for entry in listing.split("\0") if entry)


@pytest.fixture
def docker(tmp_path):
    """A stand-in, of which agarun goes by the name."""
    path = tmp_path / "docker"
    path.write_text('#!/bin/sh\nexec "$@"\n')
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("words", "env", "swaps"),
    [
        ("--swap", {}, True),
        ("", AUTO, True),
        ("", {"AGA_JOB_SWAP": "1"}, False),
        ("--hold", AUTO, False),
        ("--restartable", AUTO, False),
        ("--device cpu", AUTO, False),
        ("--gpus 2", AUTO, False),
        ("--swap agarun", {}, True),
        ("--swap agarun --hold", {}, False),
        ("agarun --swap", {}, False),
        ("--hold agarun", AUTO, False),
    ],
)
def test_which_jobs_may_be_swapped(broker, words, env, swaps):
    seen = environment(broker, *words.split(), env=env)
    assert seen.get("AGA_JOB_SWAP") == ("1" if swaps else None)
    if swaps:
        assert "AGA_GPU_UUIDS" not in seen and "libaga-preload" in seen["LD_PRELOAD"]


@pytest.mark.parametrize("other", ["--hold", "--restartable", "--device cpu", "--gpus 2"])
def test_swap_is_refused_with_what_rules_it_out(broker, other):
    result = broker.run("agarun", "--swap", *other.split(), "true")
    assert result.returncode == 1 and "--swap does not work with" in one_line(result.stderr)


def test_a_container_is_not_swapped(broker, docker):
    assert "AGA_JOB_SWAP" not in environment(broker, docker, env=AUTO)
    assert "container" in one_line(broker.run("agarun", "--swap", docker, "true").stderr)


@pytest.mark.parametrize("words", ["--mem 1G", "--hold --gpus 0.25"])
def test_a_share_has_the_interposer_and_a_ledger_that_only_the_keeper_holds(broker, words):
    assert "libaga-preload" in environment(broker, *words.split())["LD_PRELOAD"]
    name, size, *descriptors = broker.output("agarun", *words.split(), *SHOW_LEDGER).splitlines()
    assert (name, size) == ("/memfd:aga-ledger-2 (deleted)", "0")
    assert "memfd" not in "".join(descriptors)


def test_the_outer_share_holds_for_a_nested_agarun(broker):
    outer = ("--hold", "--mem", "1G", "sh", "-c", 'OUTER=$AGA_JOB_LEDGER "$@"', "-")
    seen = environment(broker, *outer, "agarun", "--gpus", 0.01)
    assert (seen["AGA_JOB_LEDGER"], seen["AGA_JOB_MEMORY"]) == (seen["OUTER"], str(GIB))
    assert "AGA_JOB_GPUS" not in seen


def test_a_dead_jobs_share_is_forgotten(broker):
    stale = {"AGA_JOB_LEDGER": "/proc/1/fd/9", "AGA_JOB_MEMORY": "1", "AGA_JOB_GPUS": "1"}
    assert not stale.keys() & environment(broker, "--hold", env=stale).keys()


def test_a_containers_share_is_said_not_to_be_enforced(broker, docker):
    result = broker.run("agarun", "--mem", "1G", docker, "true")
    assert result.returncode == 0 and "not enforced" in one_line(result.stderr)
