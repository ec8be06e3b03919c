"""Trains until its input is closed, or for a given number of steps. Knows nothing of AGA."""

import itertools
import select
import sys

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1)).cuda()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)

for _ in range(int(sys.argv[1])) if sys.argv[1:] else itertools.count():
    inputs = torch.randn(16, 8).cuda()
    optimizer.zero_grad()
    loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
    loss.backward()
    optimizer.step()
    print(loss.item())
    if not sys.argv[1:] and select.select([sys.stdin], [], [], 0.02)[0]:
        break
