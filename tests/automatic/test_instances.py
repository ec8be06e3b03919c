"""PyTorch on MIG instances, of which CUDA shows a process only one."""

import pytest


@pytest.mark.full
def test_jobs_take_an_instance_each_and_a_third_moves_over_from_the_cpu(simulate, start):
    broker = simulate("1x2G/2")
    first, second, third = (start(broker, name=name) for name in ("first", "second", "third"))
    assert [job.begin() for job in (first, second, third)] == ["cuda", "cuda", "cpu"]
    assert [len(device["processes"]) for device in broker.devices()] == [0, 1, 1]

    held = {
        broker.job(name)["gpus"][0]: job for name, job in [("first", first), ("second", second)]
    }
    shown = third.visible()[0]
    for uuid in sorted(held, key=lambda uuid: uuid == shown):
        held[uuid].process.communicate()
    third.wait_until_moved()
    third("step()")
    assert third("step()") == "cuda"
    assert broker.job("third")["gpus"] == [shown]
