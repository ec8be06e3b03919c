"""Autocast to float16 with a GradScaler, and then to bfloat16."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
scaler = torch.amp.GradScaler(init_scale=256, growth_interval=2)

for dtype in [torch.float16] * 5 + [torch.bfloat16] * 4:
    with torch.autocast("cuda", dtype):
        output = model(torch.randn(8, 8).cuda())
        loss = nn.functional.mse_loss(output, torch.ones(8, 1, device="cuda"))
    assert dtype == torch.float16 or output.dtype == dtype
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()
    print("loss", loss.item(), scaler.get_scale())
