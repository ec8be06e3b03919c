"""The program sees cuda:0, wherever it is."""

import pytest

TENSORS = """
    import copy, torch.nn.attention
    source = torch.ones(3)

    def by_default():
        with torch.device("cuda"):
            return torch.ones(3)

    def in_thread():
        made = []
        thread = threading.Thread(target=lambda: made.append(torch.ones(3, device="cuda") + 1))
        thread.start()
        thread.join()
        return made[0]

    def reloaded(tensor, **options):
        torch.save(tensor, "tensor.pt")
        return torch.load("tensor.pt", weights_only=True, **options)

    def attention(x):
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.EFFICIENT_ATTENTION):
            return nn.functional.scaled_dot_product_attention(x, x, x) if where(x) == "cpu" else x

    @torch.enable_grad()
    def gradient():
        weight = torch.ones(3, device="cuda", requires_grad=True)
        return torch.autograd.grad(weight.sin().sum(), weight)[0]

    @torch.no_grad()
    def for_gpu():
        made = source.cuda()
        return {
            "cuda()": made,
            "cuda(0)": source.cuda(0, non_blocking=True),
            "to index": source.to(0),
            "to device": source.to(torch.device("cuda:0"), torch.float64),
            "to keyword": source.to(device="cuda"),
            "to tensor": source.to(made),
            "type_as": source.type_as(made),
            "type": source.type(torch.cuda.LongTensor),
            "factory": torch.randn(3, device=made.device),
            "like": torch.ones_like(made),
            "new": made.new_zeros(2),
            "as_tensor": torch.as_tensor(source, device="cuda"),
            "default": by_default(),
            "derived": torch.cat([made * 2, made]).split(3)[1],
            "vmap": torch.vmap(torch.sin)(made),
            "copy": copy.deepcopy(made),
            "parameter": nn.Linear(3, 3, device="cuda").weight,
            "lazy": nn.LazyLinear(3).cuda()(made),
            "attention": attention(made.view(1, 1, 1, 3)),
            "thread": in_thread(),
            "loaded": reloaded(made),
            "mapped": reloaded(source, map_location="cuda"),
            "gradient": gradient(),
        }

    def for_host():
        made = source.cuda()
        return {
            "source": source,
            "cpu()": made.cpu(),
            "to": made.to("cpu"),
            "to tensor": made.to(source),
            "type": made.type(torch.FloatTensor),
            "like": torch.ones_like(made, device="cpu"),
            "written": torch.zeros(3).copy_(made),
            "view": source.view_as(made),
            "of scalars": torch.tensor([made.sum(), made.max()]),
            "mapped": reloaded(made, map_location="cpu"),
            "pinned": torch.ones(3, pin_memory=True).pin_memory(),
        }

    def seen(tensor):
        return str(tensor.device), tensor.is_cuda, tensor.get_device(), "cuda" in tensor.type()

    def wrong(raw):
        return [
            name
            for tensors, expected in [
                *((each, (("cuda:0", True, 0, True), raw)) for each in gpu_tensors),
                *((each, (("cpu", False, -1, False), "cpu")) for each in host_tensors),
            ]
            for name, tensor in tensors.items()
            if (seen(tensor), str(get_raw_device(tensor))) != expected
        ]

    gpu_tensors, host_tensors = [for_gpu()], [for_host()]
"""

CALLS = """
    stream, started = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True)
    started.record()

    def calls():
        cuda = torch.cuda
        assert cuda.is_available() and (cuda.device_count(), cuda.current_device()) == (1, 0)
        assert cuda.get_device_name(0) and cuda.is_bf16_supported()
        cuda.set_device(0)
        cuda.synchronize()
        getattr(torch, "accelerator", cuda).synchronize()
        cuda.empty_cache()
        cuda.memory_summary()
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
        with cuda.device(0), cuda.stream(stream):
            tensor = torch.ones(1024, device="cuda")
        assert cuda.memory_allocated(0) - before == 4096 and cuda.max_memory_allocated() > before
        assert 0 < cuda.mem_get_info()[0] < cuda.get_device_properties(0).total_memory
        cuda.current_stream().wait_stream(stream)
        tensor.record_stream(stream)
        ended = cuda.Event(enable_timing=True)
        ended.record()
        assert started.elapsed_time(ended) > 0
        assert f"{tensor[:1]} {tensor[0]:.2f}" == repr(tensor[:1]) + " 1.00"
        return repr(tensor[:1])
"""

DRAWS = """
    def draws():
        torch.manual_seed(1)
        own = torch.Generator("cuda").manual_seed(2)
        ones = torch.ones(64, device="cuda")
        state = torch.cuda.get_rng_state()
        first = torch.rand(4, device="cuda")
        second = torch.rand(4, device="cuda")
        nn.functional.dropout(ones), ones.clone().normal_(), torch.randn_like(ones)
        nn.Linear(4, 4, device="cuda")
        torch.cuda.set_rng_state(state)
        owned = torch.rand(4, device="cuda", generator=own)
        assert torch.equal(torch.rand(4, device="cuda"), first) and not torch.equal(first, second)
        assert torch.equal(torch.rand(4, device="cuda", generator=own.manual_seed(2)), owned)
        return torch.randperm(20).tolist()

    torch.manual_seed(1)
    order = torch.randperm(20).tolist()
"""

SHOWN = "tensor([1.], device='cuda:0')"


def check(job, raw):
    job("gc.collect(); gpu_tensors.append(for_gpu()); host_tensors.append(for_host())")
    assert job(f"wrong({raw!r})") == []
    assert job("gc.collect(); calls()") == SHOWN
    assert job("draws()") == job("order")
    assert "can't convert cuda" in job.error("source.cuda().numpy()")


@pytest.mark.parametrize("ordinal", [0, 1])
def test_on_the_cpu_and_after_a_move(broker, blockers, start, ordinal):
    blockers.take_all()
    job = start(broker)
    assert job.begin() == "cpu"
    for code in (TENSORS, CALLS, DRAWS):
        job(code)
    check(job, "cpu")
    assert blockers.ever_used() == []

    granted = job.visible()[ordinal]
    blockers.leave_free(granted)
    job.wait_until_moved()
    assert job("step()") == "cuda"
    check(job, f"cuda:{ordinal}")
    assert blockers.ever_used() == [granted]
    assert job("torch._C._len_torch_function_stack()") == 1
    assert len(job.said()) == 2


def test_a_gpu_that_is_free_at_first_need_is_really_cuda_0(broker, blockers, start):
    job = start(broker)
    granted = job.visible()[1]
    blockers.leave_free(granted)
    assert job("torch.cuda.is_available()") and job.status()["gpus"] == []

    assert job.begin() == "cuda"
    for code in (TENSORS, CALLS, DRAWS):
        job(code)
    check(job, "cuda:0")
    assert blockers.ever_used() == [granted]
    assert job.said() == []


def test_a_job_with_no_gpus_stands_in_for_good(broker, blockers, start):
    job = start(broker, "--device", "cpu", "--mem", "1G")
    assert job.begin() == "cpu"
    for code in (TENSORS, CALLS, DRAWS):
        job(code)
    # Its checkpoints are the CPU's, so that they load on a machine with no GPU.
    job("gc.collect(); calls(); assert draws() == order")
    assert job("wrong('cpu')") == ["loaded"]
    assert job.error("torch.empty(1 << 29, device='cuda')").startswith("OutOfMemoryError")
    assert "this job has none" in job.error("torch.cuda.CUDAGraph()")
    assert blockers.ever_used() == []
