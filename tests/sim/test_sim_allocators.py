"""PyTorch's other allocators, which use virtual memory and pools."""

import pytest
import torch

MIB = 1 << 20


def grow_overflow_and_shrink(machine):
    def allocated():
        return machine.gpus()[0]["processes"][0]["allocated_bytes"]

    # Larger than the pieces in which an expandable segment is mapped.
    x = torch.ones(12 * MIB, device="cuda")
    assert allocated() >= 48 * MIB
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(240 * MIB, dtype=torch.uint8, device="cuda")
    assert x.add_(1).to("cuda:1").cpu().eq(2).all()
    assert x.max().item() == 2
    del x
    torch.cuda.empty_cache()
    assert allocated() == 0


@pytest.mark.parametrize("setting", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_memory_comes_and_goes(machine, setting):
    worker = machine.worker(PYTORCH_CUDA_ALLOC_CONF=setting, CUDA_DEVICE_ORDER="PCI_BUS_ID")
    worker.call(grow_overflow_and_shrink)
