"""Real Slurm on two nodes with simulated GPUs, running the recipes of samples/slurm."""

import csv
import json
import shutil

import pytest

from harness.broker import GIB
from harness.product import SAMPLES
from harness.slurm import NODES, SHARDS_PER_GPU, Cluster
from harness.spender import OUT_OF_MEMORY, Spender
from harness.waiting import read_line, wait_until

GRANTABLE = 8 * GIB - 8 * GIB // 16
SHARD = GRANTABLE // SHARDS_PER_GPU


@pytest.fixture
def proctrack():
    return "linuxproc"


@pytest.fixture
def cluster(new_broker, proctrack):
    user = new_broker()
    shutil.copytree(SAMPLES / "slurm", user.folder, dirs_exist_ok=True)
    return Cluster(user, proctrack)


@pytest.fixture
def brokered(cluster):
    """Each node runs a broker."""
    for node in NODES:
        cluster.output("gpu_assigner", "start", on=node)
    return cluster


def occupy(cluster, node, gres):
    """Has Slurm give a node's first GPUs to some other job."""
    job = cluster.spawn("srun", "-w", node, f"--gres={gres}", "sh", "-c", "echo in; exec cat")
    read_line(job.stdout)


def results_of(cluster, *words):
    job = cluster.submit(*words)
    assert cluster.finish(job) == "COMPLETED", cluster.log(job)
    return [json.loads(line) for line in cluster.log(job).splitlines() if line.startswith("{")]


def granted(status):
    return [gpu["memory_granted"] for gpu in status["gpus"]]


@pytest.mark.parametrize("proctrack", ["linuxproc", pytest.param("pgid", marks=pytest.mark.full)])
def test_jobs_on_a_node_have_a_broker_each_and_scancel_leaves_nothing(cluster, program):
    # These two are out of the sight of both plugins: the broker, and a job that is detached.
    script = f"""set -e
        gpu_assigner start
        agarun --detach --hold {program("gpu_user")} 600000
        srun --gres=gpu:2 agarun --hold --gpus 1 {program("gpu_user")} 600000"""
    first, second = (cluster.submit("-w", "node1", "--gres=gpu:2", "--wrap", script) for _ in "12")
    wait_until(
        lambda: all(gpu["processes"] for gpu in cluster.devices("node1")), "every GPU is in use"
    )
    uuids = cluster.uuids("node1")
    for job, own in ((first, uuids[:2]), (second, uuids[2:])):
        status = cluster.status("node1", job)
        assert [gpu["uuid"] for gpu in status["gpus"]] == own
        assert sorted(each["gpus"][0] for each in status["jobs"]) == sorted(own)
    assert not list(cluster.user.home.glob(".acb/gpu-assigner.*"))

    cluster.output("scancel", first)
    wait_until(
        lambda: not any(uuid in name for name in cluster.names("node1") for uuid in uuids[:2]),
        "the first job's GPUs are free",
    )
    assert len(cluster.status("node1", second)["jobs"]) == 2
    cluster.output("scancel", second)
    wait_until(lambda: not cluster.names("node1"), "no broker and no grant is left")
    wait_until(
        lambda: not any(gpu["processes"] for gpu in cluster.devices("node1")), "no GPU is in use"
    )


def test_shards_are_an_enforced_share_of_slurms_gpu_until_scancel(brokered, program):
    occupy(brokered, "node1", "gpu:2")
    srun = ("srun", "-w", "node1", "--gres=shard:2", "--job-name=share")
    spender = Spender.start(brokered, program, *srun, "agarun").begin()
    assert granted(brokered.status("node1")) == [0, 0, 2 * SHARD, 0]
    spender.take("linear", SHARD)
    assert spender(f"linear {SHARD}") == OUT_OF_MEMORY

    job = brokered.output("squeue", "-h", "-o", "%i", "--name=share")
    brokered.output("scancel", job)
    wait_until(lambda: not brokered.status("node1")["jobs"], "the job has gone")
    assert granted(brokered.status("node1")) == [0] * 4
    report = brokered.output("gpu_assigner", "report", "--by=job", "--format=csv", on="node1")
    assert [row["batch"] for row in csv.DictReader(report.splitlines())] == [f"slurm:{job}"]


@pytest.mark.full
def test_the_tasks_of_a_step_divide_what_it_has(brokered):
    def terms(*flags):
        shown = "echo $AGA_JOB_GPUS $AGA_GPU_UUIDS"
        srun = ("srun", "-w", "node1", "-N1", "-n2", *flags)
        lines = brokered.output(*srun, "agarun", "--hold", "sh", "-c", shown).splitlines()
        return sorted(line.split() for line in lines)

    uuids = brokered.uuids("node1")
    assert terms("--gres=shard:2") == [["250000", uuids[0]]] * 2
    halves = [["2000000", ",".join(half)] for half in (uuids[:2], uuids[2:])]
    assert terms("--gpus-per-task=2") == sorted(halves)
    assert [count for count, _ in terms("--gres=gpu:4")] == ["2000000"] * 2


@pytest.mark.full
def test_a_job_or_step_without_gpus_gets_none_from_the_nodes_broker(brokered):
    refused = brokered.run("srun", "agarun", "--hold", "true")
    assert refused.returncode == 1 and "cannot grant" in refused.stderr
    job = brokered.submit("--gres=gpu:1", "--wrap", "srun --gres=none agarun --hold true")
    assert brokered.finish(job) == "FAILED" and "cannot grant" in brokered.log(job)


@pytest.mark.full
def test_a_job_can_have_a_broker_on_each_of_its_nodes(cluster):
    script = "gpu_assigner start >/dev/null && agarun --hold printenv AGA_GPU_UUIDS"
    held = cluster.output("srun", "-N2", "--gres=gpu:1", "sh", "-c", script).split()
    assert sorted(held) == sorted(cluster.uuids(node)[0] for node in NODES)
    wait_until(lambda: not any(map(cluster.names, NODES)), "the brokers have ended with the step")


@pytest.mark.full
def test_the_sweep_recipe_packs_its_trials_onto_the_jobs_gpus(cluster):
    occupy(cluster, "node1", "gpu:1")
    trials = results_of(cluster, "-w", "node1", "sweep.sbatch")
    assert len({trial["rate"] for trial in trials}) == len(trials) == 5
    assert {trial["gpu"] for trial in trials} == set(cluster.uuids("node1")[1:3])
    assert {trial["memory"] for trial in trials} == {GRANTABLE // 2}
    assert all(gpu["most_processes"] <= 2 for gpu in cluster.devices("node1"))
    wait_until(lambda: not cluster.names("node1"), "the broker has ended with the job")


@pytest.mark.full
def test_the_ddp_recipe_on_two_nodes_ends_as_the_shard_recipe_on_one(brokered):
    occupy(brokered, "node2", "gpu:1")
    (alone,) = results_of(brokered, "-w", "node2", "shard.sbatch")
    assert (alone["gpu"], alone["memory"]) == (brokered.uuids("node2")[1], SHARD)

    ranks = results_of(brokered, "ddp.sbatch", "--backend", "gloo")
    given = brokered.uuids("node1")[:2] + brokered.uuids("node2")[1:3]
    assert sorted(rank["gpu"] for rank in ranks) == sorted(given)
    assert [rank["loss"] for rank in ranks] == pytest.approx([alone["loss"]] * 4, rel=1e-5)
