"""Trains with the DDP allocator, once in each style."""

import ranks
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

from adaptive_gpu_allocator.pytorch_ddp import PyTorchDDPAdaptiveGPUAllocator


def train(allocator, get_wrapper, devices=("any",) * ranks.STEPS):
    places = []
    for step, device in enumerate(devices):
        allocator.on_device_begin(device)
        inputs = allocator.move_tensor_to_device(ranks.inputs_of(allocator.rank, step))
        ranks.take_step(get_wrapper(), allocator.optimizers[0], inputs)
        places.append(ranks.place_of(get_wrapper()))
        allocator.on_device_end()
    allocator.finalize()
    return {"places": places, "error": ranks.error_of(get_wrapper())}


def keeping_its_own_wrapper():
    model, optimizer = ranks.new_model()
    wrapper = DistributedDataParallel(model)
    allocator = PyTorchDDPAdaptiveGPUAllocator(
        model, optimizer, None, "any", world_size=dist.get_world_size(), rank=dist.get_rank()
    )
    return train(allocator, lambda: wrapper)


def registering_the_wrapper():
    model, optimizer = ranks.new_model()
    allocator = PyTorchDDPAdaptiveGPUAllocator(DistributedDataParallel(model), optimizer)
    return train(allocator, lambda: allocator.models[0])


def with_a_hook_and_a_section_on_the_cpu():
    calls = []

    def counting_hook(group, bucket):
        calls.append(bucket.index())
        return allreduce_hook(group, bucket)

    model, optimizer = ranks.new_model()
    wrapper = DistributedDataParallel(model, gradient_as_bucket_view=True)
    wrapper.register_comm_hook(None, counting_hook)
    allocator = PyTorchDDPAdaptiveGPUAllocator(model, optimizer)
    return {**train(allocator, lambda: wrapper, ("any", "cpu", "any")), "hook_calls": len(calls)}


ranks.join_group()
ranks.report(
    own=keeping_its_own_wrapper(),
    registered=registering_the_wrapper(),
    hooked=with_a_hook_and_a_section_on_the_cpu(),
)
dist.destroy_process_group()
