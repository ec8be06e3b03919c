"""Two moving averages of a model: a deep copy, and one kept through its state dict."""

import copy

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 2).cuda()
average = copy.deepcopy(model).requires_grad_(False)
weights, averages = model.state_dict(), average.state_dict()  # which share the models' memory
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for _ in range(4):
    inputs = torch.randn(5, 4).cuda()
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()
    for name, weight in weights.items():
        averages[name].lerp_(weight, 0.5)
    print("loss", average(inputs).square().mean().item())
