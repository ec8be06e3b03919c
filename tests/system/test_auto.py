"""--gpus auto: a job starts with a whole GPU, shrinks to its peak, and grows into free room."""

from harness.broker import MIB, one_line
from harness.puppet import Puppet
from harness.waiting import wait_until

OUT_OF_MEMORY = 2


def test_a_sweep_fills_one_gpu_by_itself_and_no_trial_takes_anothers_room(simulate, program):
    broker = simulate("1x1G", "--cpu-cores", 64)

    def start(name):
        command = ("agarun", "--quiet", "--gpus", "auto", "--name", name, program("cuda_shell"))
        return Puppet(broker.spawn(*command))

    def granted(name):
        return broker.job(name)["memory_granted"]

    first = start("first").does("begin", "fill 100")
    assert granted("first") == 960 * MIB
    others = [start(f"other{n}").does("begin", "fill 100") for n in range(3)]
    assert 108 * MIB < granted("first") < 150 * MIB
    assert [job["state"] for job in broker.status()["jobs"]] == ["gpu"] * 4

    first.does("fill 200")
    assert granted("first") > 308 * MIB
    assert others[0]("fill 500") == OUT_OF_MEMORY
    assert broker.status()["gpus"][0]["memory_granted"] <= 1024 * MIB
    for job in (first, *others):
        job.does("verify")

    for job in (first, *others[1:]):
        job.process.stdin.close()
    wait_until(lambda: len(broker.status()["jobs"]) == 1, "the others have ended")
    others[0].does("fill 500", "verify")
    assert "its cap is" in one_line(others[0].process.communicate()[1])
