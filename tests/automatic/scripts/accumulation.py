"""Gradient accumulation, on the default device."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 1)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

torch.set_default_device("cuda")
for step in range(6):
    loss = model(torch.arange(12.0).reshape(3, 4).add(step).sin()).square().mean() / 3
    loss.backward()
    if step % 3 == 2:
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    print("loss", loss.item())
torch.set_default_device(None)
# In old versions, that call breaks get_default_device() for the scripts that run after this one.
vars(torch._GLOBAL_DEVICE_CONTEXT).clear()
