"""The same small training under every dense optimizer of torch.optim, for the puppet to import."""

import inspect
import warnings

import torch
from torch import nn

warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
torch.set_default_dtype(torch.float64)


class Network(nn.Module):
    """Its weights are matrices, as Muon demands, and two of them are one."""

    def __init__(self):
        super().__init__()
        self.first, self.middle, self.last = (nn.Linear(6, 6, bias=False) for _ in range(3))
        self.last.weight = self.first.weight
        self.norm = nn.BatchNorm1d(6, affine=False)

    def forward(self, x):
        return self.last(self.norm(self.middle(self.first(x).tanh())))


def recipes():
    """Yields a name, a class and its options."""
    for name, kind in vars(torch.optim).items():
        is_optimizer = inspect.isclass(kind) and issubclass(kind, torch.optim.Optimizer)
        if not is_optimizer or name in ("Optimizer", "SparseAdam"):
            continue
        accepted = inspect.signature(kind).parameters
        extras = {"momentum": 0.9, "amsgrad": True, "max_iter": 3}
        options = {"lr": 0.01} | {key: extras[key] for key in extras if key in accepted}
        yield name, kind, options
        for switch in {"foreach", "fused", "capturable"} & set(accepted):
            yield f"{name} {switch}", kind, options | {switch: True}
    for device in ("cpu", "cuda"):
        for switch in ("fused", "capturable"):
            options = {"lr": (0.01, device), switch: True, "foreach": switch == "capturable"}
            yield f"AdamW {switch}, lr on {device}", torch.optim.AdamW, options
    yield "Adam, lr on cpu", torch.optim.Adam, {"lr": (0.01, "cpu")}


class Training:
    def __init__(self, kind, options, device):
        torch.manual_seed(0)
        self.model = Network().to(device)
        self.batches = list(torch.randn(2, 8, 6).to(device))
        if isinstance(options["lr"], tuple):
            rate, where = options["lr"]
            options = options | {"lr": torch.tensor(rate, device=where)}
        self.optimizer = kind(self.model.parameters(), **options)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.losses = []

    def accumulate(self, batch):
        loss = (self.model(batch) - batch.sin()).square().mean()
        loss.backward()
        return loss

    def reevaluate(self):
        self.optimizer.zero_grad()
        return self.accumulate(self.batches[0]) + self.accumulate(self.batches[1])

    def advance(self):
        """One step, which leaves the first half of the next one's gradients pending."""
        self.losses.append(self.accumulate(self.batches[1]).item())
        if isinstance(self.optimizer, torch.optim.LBFGS):
            self.optimizer.step(self.reevaluate)
        else:
            self.optimizer.step()
        self.scheduler.step()
        self.optimizer.zero_grad()
        self.accumulate(self.batches[0])

    def outcome(self):
        """The numbers that a move must not change, and the layout that it must arrive at."""
        numbers = [x for t in self.model.state_dict().values() for x in t.flatten().tolist()]
        state = self.optimizer.state_dict()
        layout = {
            f"{index} {key}": [each.device.type for each in tensors if torch.is_tensor(each)]
            for index, entry in state["state"].items()
            for key, value in entry.items()
            for tensors in [value if isinstance(value, list) else [value]]
        }
        layout["tied"] = self.model.first.weight is self.model.last.weight
        layout["capturable"] = state["param_groups"][0].get("capturable")
        return {"numbers": self.losses + numbers, "layout": layout}


class Trainings:
    def __init__(self, device):
        self.all = {name: Training(kind, options, device) for name, kind, options in recipes()}

    def register(self, allocator):
        for training in self.all.values():
            allocator.models.append(training.model)
            allocator.optimizers.append(training.optimizer)
            allocator.schedulers.append(training.scheduler)

    def advance(self):
        for training in self.all.values():
            training.advance()

    def outcomes(self):
        return {name: training.outcome() for name, training in self.all.items()}
