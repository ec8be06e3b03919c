"""A convolutional network with batch norm, in channels-last layout under DataParallel."""

import torch
from torch import nn

torch.manual_seed(0)
torch.backends.cudnn.allow_tf32 = False
layers = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()
model = nn.Sequential(*layers, nn.Linear(144, 2)).cuda().to(memory_format=torch.channels_last)
model = nn.DataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)

for _ in range(4):
    loss = nn.functional.cross_entropy(model(torch.randn(4, 3, 8, 8)), torch.arange(4).cuda() % 2)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    print("loss", loss.item())

model.eval()
print("loss", model(torch.randn(4, 3, 8, 8)).mean().item())
