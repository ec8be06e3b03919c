"""A thread sends batches to the GPU while the main thread trains."""

import queue
import threading

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(8, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batches = queue.Queue(maxsize=2)


def prefetch():
    try:
        for _ in range(6):
            batch = torch.randn(4, 8).pin_memory().to("cuda", non_blocking=True)
            batches.put(batch - torch.ones(8, device="cuda"))
    finally:
        batches.put(None)


thread = threading.Thread(target=prefetch, daemon=True)
thread.start()
while (batch := batches.get()) is not None:
    loss = model(batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print("loss", loss.item())
thread.join()
