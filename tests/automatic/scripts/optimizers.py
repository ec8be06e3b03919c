"""Every dense optimizer of torch.optim in each of its implementations, side by side."""

import inspect
import warnings

import torch
from torch import nn

warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
torch.manual_seed(0)
runs = []
for name, kind in sorted(vars(torch.optim).items()):
    if inspect.isclass(kind) and name not in ("Optimizer", "SparseAdam"):
        accepted = inspect.signature(kind).parameters
        for switch in [None, *sorted({"fused", "capturable"} & set(accepted))]:
            if (name, switch) == ("Adagrad", "fused") and torch.__version__ < "2.16":
                continue  # it had no CUDA kernel
            options = {"lr": 0.01, "momentum": 0.9, "max_iter": 2, switch: True}
            weight = nn.Parameter(torch.randn(4, 4, dtype=torch.float64).cuda())
            runs.append(
                (weight, kind([weight], **{k: options[k] for k in accepted if k in options}))
            )


class Step(nn.Module):
    def forward(self):
        for weight, optimizer in runs:

            def evaluate(weight=weight, optimizer=optimizer):
                optimizer.zero_grad()
                loss = (weight.tanh() - 0.5).square().mean()
                loss.backward()
                return loss

            print("loss", optimizer.step(evaluate).item())


for _ in range(8):
    Step()()
