"""Seeded random programs, which move after every statement. For compare.py."""

import functools
import random

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

STATEMENTS = 14
SHAPE = (3, 3)


def programs(first, count):
    for seed in range(int(first), int(first) + int(count)):
        yield f"seed {seed}", functools.partial(run, seed)


def run(seed, move):
    state = State(seed)
    for _ in range(STATEMENTS):
        statement = state.choice(ALL)
        state.seen.append(statement.__name__)
        try:
            statement(state)
        except RuntimeError as error:
            state.seen.append(str(error)[:30])
        move()
    tensors = [*state.tensors, *state.layer.parameters(), state.on_host]
    return state.seen, tensors, [each.grad for each in tensors if each.is_leaf or each.retains_grad]


class State(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        torch.manual_seed(seed)
        self.number, self.seen, self.undo = seed, [], []
        self.layer = nn.Linear(3, 3).cuda()
        self.optimizer = torch.optim.SGD(self.layer.parameters(), 0.1, momentum=0.5)
        self.on_host = torch.randn(SHAPE, requires_grad=True)
        self.tensors = [torch.randn(SHAPE).cuda(), torch.randn(SHAPE).cuda().requires_grad_()]

    def any(self):
        return self.choice(self.tensors[-3:])

    def add(self, tensor):
        self.tensors.append(tensor)


def compute(state):
    op = state.choice([torch.add, torch.mul, torch.matmul, lambda a, b: a * b[0]])
    state.add(op(state.any(), state.any()).tanh())


def call_layer(state):
    state.add(state.layer(state.any()))


def recompute(state):
    """Of a copy and no weights: after a write to those, a GPU would recompute something else."""
    state.add(checkpoint(lambda x: (x @ x).sin(), state.any() + 0, use_reentrant=False))


def view(state):
    state.add(state.choice([torch.t, torch.detach, lambda x: x[:1].expand(SHAPE)])(state.any()))


def write(state):
    state.choice([lambda x: x.mul_(0.5), lambda x: x[0].add_(1), lambda x: x.data.neg_()])(
        state.any()
    )


def transfer(state):
    state.add((state.any().cpu() * state.on_host).cuda())


def forget(state):
    if len(state.tensors) > 2:
        state.tensors.pop(state.randrange(len(state.tensors)))


def hook(state):
    tensor, number = state.any(), len(state.seen)
    if state.random() < 0.5:
        tensor.register_hook(lambda gradient: None if gradient is None else gradient + number / 10)
    else:
        tensor.retain_grad()


def backward(state):
    (state.any() * state.any()).sum().backward(retain_graph=True)


def differentiate(state):
    output, source = state.any().sin().sum(), state.choice(state.tensors)
    options = {"retain_graph": True, "create_graph": state.random() < 0.5, "allow_unused": True}
    (gradient,) = torch.autograd.grad(output, source, **options)
    if gradient is not None:
        state.add(gradient + 0)


def update(state):
    state.optimizer.step()
    state.optimizer.zero_grad()


def draw(state):
    """The numbers themselves may differ, so only whether they repeat is kept."""
    torch.manual_seed(state.number)
    drawn = functional.dropout(torch.rand(8, device="cuda"))
    state.seen += [torch.equal(each, drawn) for each in state.undo]
    state.undo.append(drawn)


ALL = [compute, compute, call_layer, call_layer, recompute, view, write, transfer, forget, hook]
ALL += [backward, backward, differentiate, update, draw]
