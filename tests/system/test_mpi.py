"""agarun with real Open MPI, which is kept to shared memory and loopback."""

import os
import shlex
import shutil
import signal
import subprocess

import pytest

from harness.broker import one_line
from harness.mps import faults
from harness.product import CHECKOUT, compile_c, require
from harness.waiting import read_line

pytestmark = pytest.mark.integration

LOCAL = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "PMIX_MCA_ptl_tcp_if_include": "lo",
    "HWLOC_COMPONENTS": "-gl,-opencl",
    "LSAN_OPTIONS": "detect_leaks=0",  # Open MPI's own
}


@pytest.fixture(scope="session")
def rank(tmp_path_factory):
    require(shutil.which("mpicc") and shutil.which("ompi_info"), "Open MPI")
    flags = [
        *subprocess.check_output(["mpicc", "--showme:compile"], text=True).split(),
        "-Wl,--no-as-needed",
        *subprocess.check_output(["mpicc", "--showme:link"], text=True).split(),
    ]
    output = tmp_path_factory.mktemp("mpi") / "rank"
    return compile_c(CHECKOUT / "tests/programs/mpi/rank.c", output, *flags)


@pytest.fixture
def mpi(broker):
    broker.env.update(LOCAL)
    return broker


def lines(ranks, gpus, mps, job):
    return [f"{rank} {gpus} {mps} {job}" for rank in range(ranks)]


@pytest.mark.parametrize("mps", [0, 1])
def test_every_rank_sees_the_one_grant(mpi, rank, mps):
    for gpu in range(2 * mps):
        mpi.sim("set", "exclusive", gpu, "on")
    result = mpi.run("agarun", "--gpus", 2, *["--mps"] * mps, "mpirun", "-n", 8, rank)
    assert (sorted(result.stdout.splitlines()), result.stderr) == (lines(8, 2, mps, 1), "")
    assert [gpu["most_processes"] for gpu in mpi.devices()] == [4 + mps] * 2
    mpi.wait_until_empty()


@pytest.mark.parametrize("inner", [(), ("agarun", "--hold")])
def test_ranks_below_one_agarun_share_its_gpu(mpi, rank, inner):
    output = mpi.output("agarun", "mpirun", "-n", 3, *inner, rank)
    assert sorted(output.splitlines()) == lines(3, 1, 0, 1)


def test_agarun_in_every_rank_is_refused_with_a_command_that_works(mpi, rank):
    result = mpi.run("mpirun", "-n", 3, "agarun", "--name", "it's", "--gpus", 2, rank)
    refusal = next(line for line in result.stderr.splitlines() if line.startswith("agarun:"))
    command = shlex.split(refusal.partition("for all of them: ")[2])
    assert result.returncode == 1
    assert command == ["agarun", "--name", "it's", "--gpus", "2", "mpirun", "-n", "3", str(rank)]
    assert len(mpi.output(*command).splitlines()) == 3


def test_one_rank_on_a_machine_may_be_a_job(mpi, rank):
    assert mpi.output("mpirun", "-n", 1, "agarun", "--gpus", 2, rank) == "0 2 0 1"


@pytest.mark.parametrize(
    ("env", "says"),
    [
        ({"MPI_LOCALNRANKS": "4", "PMI_SIZE": "4"}, "agarun mpiexec -n 4 true"),
        ({"MPI_LOCALNRANKS": "4", "PMI_SIZE": "8"}, "one rank on each machine"),
        ({"MPI_LOCALNRANKS": "1", "PMI_SIZE": "8"}, None),
        ({"SLURM_NTASKS": "4", "SLURM_STEP_TASKS_PER_NODE": "4", "PMI_SIZE": "4"}, None),
    ],
)
def test_other_launchers_are_known_by_their_variables(broker, env, says):
    result = broker.run("agarun", "true", env=env)
    assert result.returncode == (1 if says else 0)
    assert says in one_line(result.stderr) if says else not result.stderr


@pytest.mark.parametrize("send", [os.kill, pytest.param(os.killpg, marks=pytest.mark.full)])
def test_busy_ranks_leave_mps_before_mpirun_kills_them(mpi, rank, send):
    job = mpi.spawn("agarun", "--mps", "mpirun", "-n", 2, rank, 60)
    read_line(job.stdout)
    read_line(job.stdout)
    send(job.pid, signal.SIGINT)
    job.wait(30)
    mpi.wait_until_empty()
    assert faults(mpi) == 0
