"""An inference loop that keeps its results on the GPU."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Linear(8, 3)).eval().cuda()
results = []

with torch.inference_mode():
    for batch in torch.randn(8, 5, 4):
        results.append(model(batch.cuda()).softmax(-1))
        print("loss", torch.cat(results).cpu().numpy()[:, 0].mean())
