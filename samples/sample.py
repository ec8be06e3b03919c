"""Trains a small network on a GPU if one is free, and on the CPU until one is.

Start one copy more than there are GPUs, each with `agarun python sample.py`.
"""

import time

import torch
from torch import nn

from adaptive_gpu_allocator.pytorch import PyTorchAdaptiveGPUAllocator

EPOCHS = 20
# So small a model trains in an instant anywhere. To leave time to watch, each epoch is padded to
# last as a real one might, and so longer on the CPU.
EPOCH_SECONDS = {"cuda": 0.5, "cpu": 1.0}

# Every device prints the same losses: the random numbers are all drawn on the CPU, and double
# precision rules out TF32 and keeps rounding far below 1e-6.
torch.manual_seed(0)
torch.set_default_dtype(torch.float64)

inputs = torch.randn(256, 8)
targets = inputs.sin().sum(dim=1, keepdim=True)
model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

with PyTorchAdaptiveGPUAllocator(model, optimizer) as allocator:
    for epoch in range(EPOCHS):
        # With no_release the job keeps a GPU from one epoch to the next, once it has one.
        with allocator.section(no_release=True) as device:
            ends_at = time.monotonic() + EPOCH_SECONDS[device.type]

            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(inputs.to(device)), targets.to(device))
            loss.backward()
            optimizer.step()

            label = allocator.get_device_label()
            print(f"Epoch {epoch}, Loss: {loss.item()} on {label}", flush=True)
            time.sleep(max(0, ends_at - time.monotonic()))
