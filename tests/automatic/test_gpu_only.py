"""What cannot or should not run on the CPU waits for a GPU, says why, and stays."""

import re

import pytest

NO_CPU_KERNEL = """
    library = torch.library.Library("example", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, "CUDA")
    assert torch.ops.example.twice(torch.ones(1, device="cuda")).item() == 2
"""

SLOW = """
    from adaptive_gpu_allocator._automatic.job import safe_points
    safe_points.LONGEST_PASS_SECONDS = 0
    step()
"""

COMPILE = """
    @torch.compile(backend="eager")
    def compiled(x):
        return model(x.cuda()) + torch.ones(4, device="cuda")

    compiled(torch.ones(4)).sum().backward()
    torch.compile(model, backend="eager", fullgraph=True)(torch.ones(4).cuda()).sum().backward()
"""

SCRIPT = "torch.jit.CompilationUnit('def sine(x): return x.sin()\\n').sine(torch.ones(1).cuda())"

EXPORT = """
    x = torch.ones(2, 4).cuda()
    assert torch.equal(torch.export.export(model, (x,)).module()(x), model(x))
"""

COUNTING = """
    from torch.utils.flop_counter import FlopCounterMode
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(2, 4).cuda())
    assert counter.get_total_flops() == 64
"""

PACKING = """
    seen = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: seen.append(x.is_cuda), print):
        model.bias.exp()
    assert seen == [True]
"""

TRACE = """
    trace = getattr(torch.jit, "trace", None) or torch.jit._trace.trace
    add = lambda x: x + torch.ones(1).cuda()
    add.__module__ = "program"
    assert "cuda" in trace(add, model.bias.detach()).code
"""

DISTRIBUTED = """
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
"""


def rare(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("reason", "code"),
    [
        ("float16", "half = nn.Linear(4, 4).cuda().half()"),
        ("twice does not run on the CPU", NO_CPU_KERNEL),
        ("torch.compile", COMPILE),
        ("cannot stand in", "assert torch.cuda.FloatTensor([1, 2]).add(model.bias[0]).is_cuda"),
        ("deterministic", "torch.backends.cudnn.deterministic = True"),
        ("torch.export", EXPORT),
        rare("deterministic results", "torch.use_deterministic_algorithms(True)"),
        rare("FlopCounterMode", COUNTING),
        rare("hooks on saved tensors", PACKING),
        rare("torch.jit.trace", TRACE),
        rare(
            "profiler", "torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])"
        ),
        rare("torch.distributed", DISTRIBUTED),
        rare("address", "assert model.bias.detach().__cuda_array_interface__['data'][0]"),
        rare("torch.cuda.CUDAGraph", "torch.cuda.CUDAGraph.__new__(torch.cuda.CUDAGraph)"),
        rare("TorchScript", SCRIPT),
        rare("one pass takes", SLOW),
    ],
    ids=lambda value: value.split()[-1] if "(" not in value else "",
)
def test_it_waits_for_a_gpu_and_goes_on_there(broker, blockers, start, reason, code):
    blockers.take_all()
    job = start(broker, "--mem", "512M")
    assert job.begin() == "cpu"

    in_order = job.visible()
    job.send(code)
    job.wait_until_said("aga: waiting")
    (notice,) = (line for line in job.said() if "only on a GPU" in line)
    assert reason in notice and re.search(r" \((<test>|\S+\.py):\d+\)$", notice)
    assert blockers.ever_used() == []
    granted = in_order[1]
    blockers.leave_free(granted)
    job.value()
    assert job("step()") == "cuda"
    assert blockers.ever_used() == [granted]


def test_a_job_that_outgrows_its_memory_on_the_cpu_waits_for_its_share(broker, blockers, start):
    blockers.take_all()
    job = start(broker, "--mem", "512M")
    job.begin()
    job("for _ in range(3): torch.empty(100 << 20, device='cuda')")
    job.send("large = torch.empty(129 << 20, device='cuda')")
    job.wait_until_said("more than 512 MiB")
    job.wait_until_said("aga: waiting")
    blockers.leave_free(blockers.uuids[0])
    job.answer()  # the share may refuse it too
    assert job("large = None; step()") == "cuda"


def test_device_gpu_waits_at_the_first_need(broker, blockers, start):
    blockers.take_all()
    job = start(broker, "--device", "gpu")
    job("layer = nn.Linear(4, 4); layer(torch.ones(4)).sum().backward()")
    job("torch.optim.Adam(layer.parameters()).step()")
    job.send("model = layer.cuda(); step()")
    job.wait_until_said("aga: waiting")
    blockers.leave_free(blockers.uuids[0])
    assert job.value() == "cuda"
