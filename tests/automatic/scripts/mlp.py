"""A perceptron, with a shuffling loader that has a worker and pins its batches."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
data = TensorDataset(torch.randn(24, 8), torch.randint(3, (24,)))
loader = DataLoader(data, batch_size=8, shuffle=True, num_workers=1, pin_memory=True)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3)).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for _ in range(2):
    total = torch.zeros((), device=device)
    for inputs, labels in loader:
        torch.rand(5, device=device)  # must not change the order of the next epoch
        inputs, labels = inputs.to(device, non_blocking=True), labels.to(device)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        total += loss
        print("loss", loss.item())
    print("loss", total.item())
