"""An embedding with sparse gradients, and the optimizer that is made for those."""

import torch
from torch import nn

torch.manual_seed(0)
embedding = nn.Embedding(6, 3, sparse=True).cuda()
optimizer = torch.optim.SparseAdam(embedding.parameters(), lr=0.1)

for tokens in torch.randint(6, (4, 5)).cuda():
    optimizer.zero_grad()
    loss = embedding(tokens).square().mean()
    loss.backward()
    optimizer.step()
    print("loss", loss.item())
