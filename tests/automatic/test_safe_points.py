"""When a job moves, and when it does not."""

from harness.waiting import read_line, wait_until

PLAIN = """
import sys, torch

model = torch.nn.Linear(1024, 1024).cuda()
optimizer = torch.optim.Adam(model.parameters())
for line in sys.stdin:
    optimizer.zero_grad()
    model(torch.ones(1024, device="cuda")).sum().backward()
    optimizer.step()
    print(model.weight.device, flush=True)
"""


def test_a_plain_script_moves_at_its_first_safe_point_after_a_holder_ends(simulate):
    broker = simulate("1x8G")
    holder = broker.hold()
    (broker.folder / "train.py").write_text(PLAIN)
    job = broker.spawn("agarun", "--name", "plain", "sh", "-c", "python -m train")

    def step():
        print(file=job.stdin, flush=True)
        assert read_line(job.stdout) == "cuda:0"
        return sum(each["allocated_bytes"] for each in broker.devices()[0]["processes"])

    assert step() == step() == 0
    assert broker.job("plain")["state"] == "cpu"
    holder.communicate()
    wait_until(lambda: not broker.job("holder"), "the holder has gone")
    assert step() >= 4 * 1024 * 1024 * 4  # weights, gradients and Adam's two moments
    assert broker.job("plain")["state"] == "gpu"
    assert job.communicate()[1].startswith(
        "aga: running on the CPU until a GPU is free\naga: moved"
    )
    assert job.returncode == 0


def offered_job(broker, gate, start):
    gate.close()
    job = start(broker)
    assert job.begin() == "cpu"
    gate.leave_free(gate.uuids[0])
    job.wait_for_offer()
    return job


def test_graphs_transforms_and_busy_threads_put_a_move_off(broker, gate, start):
    job = offered_job(broker, gate, start)
    job("ones = torch.ones(4, device='cuda'); pending = model.weight.exp().sum().cpu()")
    assert job("step()") == "cpu"
    job("view = model.weight.t(); torch.autograd.backward(pending)")
    assert job("step()") == "cpu"
    job("""
        del view
        from torch.utils.checkpoint import checkpoint
        for reentrant in (True, False):
            result = checkpoint(model, ones.requires_grad_(), use_reentrant=reentrant)
            torch.autograd.backward(result.square().sum())
        with torch.no_grad():
            torch.vmap(model)(torch.ones(2, 4, device="cuda"))
    """)
    assert job("where(model.weight)") == "cpu"

    job("""
        entered, released = threading.Event(), threading.Event()
        def busy(number):
            entered.set()
            released.wait()
            return number
        thread = threading.Thread(target=lambda: torch.ones(1).apply_(busy))
        thread.start()
        entered.wait()
    """)
    assert job("step()") == "cpu"
    job("released.set(); thread.join(); gc.freeze()")
    job.wait_for_offer()
    assert job("step(), where(ones)") == ["cuda", "cuda"]


def test_inference_without_no_grad_moves_too(broker, gate, start):
    gate.close()
    job = start(broker)
    job("model = nn.Linear(4, 4).cuda(); ones = torch.ones(4).cuda(); result = model(ones)")
    gate.leave_free(gate.uuids[0])
    job.wait_for_offer()
    job("for _ in range(10): ones = ones + model(result.detach()).detach(); result = model(ones)")
    assert job("where(result)") == "cuda"


def test_a_move_that_fails_is_rolled_back_and_tried_again(simulate, start):
    broker = simulate("1x256M")
    holder = broker.hold()
    job = start(broker)
    job.begin()
    job("""
        parts = [torch.full((25 << 20,), float(number), device="cuda") for number in range(3)]
        views = [part[5::2] for part in parts]
        def intact():
            for part in parts:
                part[5] += 1
            firsts = [view[0].item() for view in views]
            return firsts, {(view.is_cuda, where(view)) for view in views}
    """)
    holder.communicate()
    job.wait_for_offer()

    assert job("step()") == "cpu"
    assert job("intact()") == [[1, 2, 3], "{(True, 'cpu')}"]
    assert job.holds_nothing() and job.memory()
    assert "does not fit" in job.said()[-1]

    job("del parts[0], views[0]")
    wait_until(lambda: job("step()") == "cuda", "the job tries again")
    assert job("intact()") == [[3, 4], "{(True, 'cuda')}"]
