"""Every step starts afresh from the last one's checkpoint."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 2).cuda()
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)

for step in range(5):
    state = {"model": model, "optimizer": optimizer.state_dict(), "rng": torch.cuda.get_rng_state()}
    torch.save(state, f"checkpoint{step}.pt")

    state = torch.load(f"checkpoint{step}.pt", weights_only=False)
    model = state["model"]
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.load_state_dict(state["optimizer"])
    torch.cuda.set_rng_state(state["rng"])

    loss = model(torch.randn(5, 4).cuda()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print("loss", loss.item())
