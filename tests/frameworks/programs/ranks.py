"""What the DDP programs share. Each rank has its own data, so only averaging keeps them equal."""

import json
import os
import sys

import torch
import torch.distributed as dist

STEPS = 3


def join_group():
    # The simulator has no NCCL. In its place, gloo likewise gets only the GPU's tensors.
    dist.Backend.default_device_backend_map["cuda"] = "gloo"
    dist.init_process_group(os.environ.get("BACKEND"))


def new_model():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def inputs_of(rank, step):
    return torch.randn(5, 4, generator=torch.Generator().manual_seed(10 * rank + step))


def take_step(model, optimizer, inputs):
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()


def weights_of(model):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in model.parameters()])


def error_of(model):
    """How far the weights are from those of one process that trains on every rank's data."""
    alone, optimizer = new_model()
    for step in range(STEPS):
        inputs = [inputs_of(rank, step) for rank in range(dist.get_world_size())]
        take_step(alone, optimizer, torch.cat(inputs))
    return (weights_of(model) - weights_of(alone)).abs().max().item()


def place_of(model):
    device = next(model.parameters()).device
    return (
        f"GPU-{torch.cuda.get_device_properties(device).uuid}" if device.type == "cuda" else "CPU"
    )


def report(**facts):
    """In one write, so that the lines of ranks do not mix."""
    os.write(sys.stdout.fileno(), f"{json.dumps({'rank': dist.get_rank(), **facts})}\n".encode())
