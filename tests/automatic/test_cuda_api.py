"""torch.cuda and torch.accelerator answer as under --hold, wherever the job is."""

from pathlib import Path

import pytest

from harness.waiting import wait_until
from pytorch.puppets import ASKED_TO_MOVE_OFF

PROGRAMS = Path(__file__).parent / "programs"
CALLS = f"sys.path.append({str(PROGRAMS)!r}); from cuda_calls import *"

# The simulator's cards are all alike.
SECOND_CARD_IS_SMALLER = """
    import types
    describe = torch.cuda._get_device_properties

    def smaller(ordinal):
        card = describe(ordinal)
        facts = {name: getattr(card, name) for name in dir(card) if not name.startswith("_")}
        return types.SimpleNamespace(**facts | {"total_memory": card.total_memory >> ordinal})

    torch.cuda._get_device_properties = smaller
"""


def move_on(job, blockers, ordinal):
    blockers.leave_free(job.visible()[ordinal])
    wait_until(lambda: job("step(); get_raw_device(model.weight).index") == ordinal, "it moves")


def move_off(job, blockers):
    """Another job takes the GPU before this one can come back."""
    job("from adaptive_gpu_allocator._automatic import activation")
    job("source = activation.installation.job.source; source.has_offer = lambda: False")
    job(ASKED_TO_MOVE_OFF)
    wait_until(lambda: job("step()") == "cpu", "it moves off")
    job("stop_asking()")
    blockers.take_all()
    job("del source.has_offer")


def differences(job, judged):
    """Objects from each of the job's earlier places are used too."""
    job("kept.append(make())")
    seen = job("[call_all(), in_thread(call_all), *map(use_all, kept)]")
    return {
        use: (outcome, judged[use])
        for outcomes in seen
        for use, outcome in outcomes.items()
        if outcome != judged[use]
    }


def test_every_name_is_classified_and_answers_as_under_hold(simulate, broker, blockers, start):
    judge = start(simulate("1x8G"), "--hold", name="judge")
    blockers.take_all()
    job = start(broker)
    for each in (judge, job):
        each.begin()
        each(CALLS)
    assert judge("unclassified()") == []
    judged = judge("call_all() | use_all(make())")

    job("kept = []")
    assert differences(job, judged) == {}
    assert job("step()") == "cpu" and blockers.ever_used() == []
    move_on(job, blockers, 1)
    assert differences(job, judged) == {}
    move_off(job, blockers)
    assert differences(job, judged) == {}
    assert job("step()") == "cpu" and blockers.ever_used() == [job.visible()[1]]
    move_on(job, blockers, 0)
    assert differences(job, judged) == {}
    assert not [line for line in job.said() if "only on a GPU" in line or "kept" in line]


def test_figures_and_streams_follow_the_job(broker, blockers, start):
    blockers.take_all()
    job = start(broker)
    assert "PyTorch built with" in job("torch.__config__.show()")
    assert job.begin() == "cpu"
    job("""
        cuda = torch.cuda
        def spike(mebibytes):
            torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda")
        def peak():
            return cuda.max_memory_allocated() >> 20
        def real_stream():
            return torch._C._cuda_getCurrentStream(1)[0]
        def used():  # older versions lack the function
            return getattr(cuda, "device_memory_used", cuda.memory_reserved)() >> 20
        early = cuda.Stream()
    """)
    assert job("spike(30); peak()") == 30
    assert job("cuda.utilization(), used()") == [0, 0]
    assert job("early.cuda_stream") == 1, "the default stream, by its other name"

    move_on(job, blockers, 1)
    assert job("peak()") == 30
    assert job("cuda.reset_peak_memory_stats(); spike(20); peak()") == 20
    assert f" {job.pid} " in job("cuda.list_gpu_processes()")
    assert job("used()") >= 20
    assert job("cuda.set_stream(early); real_stream()") == 0
    assert job("side = cuda.Stream(); cuda.set_stream(side); real_stream()") != 0

    move_off(job, blockers)
    assert job("peak(), cuda.memory_allocated() >> 20") == [20, 0]
    assert job("cuda.reset_peak_memory_stats(); spike(10); peak()") == 10

    move_on(job, blockers, 1)
    assert job("peak(), cuda.current_stream() == side, real_stream()") == [10, True, 0]
    assert job("cuda.Stream().cuda_stream") > 2
    job(ASKED_TO_MOVE_OFF)
    assert job("step(), step()") == ["cuda", "cuda"], "other code may have the stream's handle"
    assert job("cuda.ExternalStream(early.cuda_stream).query()")
    assert (
        job("cuda.ExternalStream(cuda.Stream().cuda_stream).record_event().synchronize()") is None
    )


def test_ranks_keep_their_indices_and_an_unknown_function_waits(broker, blockers, start):
    blockers.take_all()
    job = start(broker, env={"LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"})
    assert job("torch.cuda.set_device(1); torch.cuda.current_device()") == 0
    assert "invalid device ordinal" in job.error("torch.cuda.set_device(2)")
    job("""
        from adaptive_gpu_allocator._automatic import activation
        from adaptive_gpu_allocator._automatic.cuda import cuda_api
        from adaptive_gpu_allocator._pytorch.patching import Patches
        exec("def novelty(device=None): return str(device)", vars(torch.cuda.nvtx))
        cuda_api.install(Patches(), activation.installation.job)
    """)
    assert job.begin() == "cpu"
    job.send("torch.cuda.nvtx.novelty(0)")
    job.wait_until_said("it calls torch.cuda.nvtx.novelty()")
    blockers.leave_free(job.broker.uuids()[0])
    assert job.value() == job("str(get_raw_device(model.weight))") != "cpu"


@pytest.mark.full
@pytest.mark.parametrize(
    "use",
    [
        "torch.cuda.memory_snapshot()",
        "event.cuda_event",
        "torch.cuda.caching_allocator_alloc(8, 0)",
        "torch.cuda.set_per_process_memory_fraction(0.5, 0) is None",
        "torch.cuda.set_sync_debug_mode('warn') is None",
        "torch.backends.cuda.can_use_efficient_attention(operands) in (True, False)",
    ],
)
def test_what_the_stand_in_cannot_answer_waits(broker, blockers, start, use):
    blockers.take_all()
    job = start(broker)
    assert job.begin() == "cpu"
    job("""
        event = torch.cuda.current_stream().record_event()
        heads = [torch.ones(1, 1, 8, 8, device="cuda")] * 3
        flags = [False] * (1 if torch.__version__ < "2.5" else 2)
        operands = torch.backends.cuda.SDPAParams(*heads, None, 0.0, *flags)
    """)
    granted = job.visible()[1]
    job.send(f"bool({use})")
    job.wait_until_said("only on a GPU")
    blockers.leave_free(granted)
    assert job.value() and job("step()") == "cuda"
    assert blockers.ever_used() == [granted]


def test_a_job_keeps_to_cards_like_the_one_that_it_has_looked_at(broker, blockers, start):
    blockers.take_all()
    job = start(broker)
    assert job.begin() == "cpu"
    job(SECOND_CARD_IS_SMALLER)
    assert job("torch.cuda.is_bf16_supported(), torch.cuda.get_device_capability()")
    move_on(job, blockers, 1)
    assert job("torch.cuda.get_device_properties(0).total_memory") == 4 << 30

    move_off(job, blockers)
    assert job("torch.cuda.mem_get_info()[1]") == 4 << 30
    for uuid in job.visible():  # the larger card is free first
        blockers.holders.pop(uuid).communicate()
        wait_until(lambda uuid=uuid: not broker.job(uuid), "the holder has gone")
        job("step(), step()")
    move_on_to = "step(); str(get_raw_device(model.weight))"
    wait_until(lambda: job(move_on_to) != "cpu", "it moves")
    assert job(move_on_to) == "cuda:1"
