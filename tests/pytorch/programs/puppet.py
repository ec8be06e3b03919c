"""Runs the code that a test sends, in a program that uses the explicit API."""

import torch
from serve import serve
from torch import nn

from adaptive_gpu_allocator.adaptive_gpu_allocator import ReleasePolicy
from adaptive_gpu_allocator.pytorch import PyTorchAdaptiveGPUAllocator


def new_model():
    """With 4 MiB of weights, to be told from nothing in the driver's figures."""
    return nn.Sequential(nn.Linear(1024, 1024), nn.BatchNorm1d(1024), nn.Linear(1024, 1))


def train(model, optimizer):
    optimizer.zero_grad()
    loss = model(torch.randn(4, 1024).cuda()).square().mean()
    loss.backward()
    optimizer.step()
    return loss


def places(*things):
    """The kinds of device that tensors, and models' parameters and buffers, are on."""
    tensors = []
    for thing in things:
        tensors += thing.state_dict().values() if isinstance(thing, nn.Module) else [thing]
    return " ".join(sorted({tensor.device.type for tensor in tensors}))


torch.manual_seed(0)
serve({**globals(), "Allocator": PyTorchAdaptiveGPUAllocator, "ReleasePolicy": ReleasePolicy})
