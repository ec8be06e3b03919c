"""Runs the code that a test sends, one JSON string a line, and answers each with a line."""

import ast
import json
import sys
import traceback

import torch
from torch import nn

from adaptive_gpu_allocator.adaptive_gpu_allocator import ReleasePolicy
from adaptive_gpu_allocator.pytorch import PyTorchAdaptiveGPUAllocator


def new_model():
    """With 4 MiB of weights, to be told from nothing in the driver's figures."""
    return nn.Sequential(nn.Linear(1024, 1024), nn.BatchNorm1d(1024), nn.Linear(1024, 1))


def train(model, optimizer):
    optimizer.zero_grad()
    loss = model(torch.randn(4, 1024).cuda()).square().mean()
    loss.backward()
    optimizer.step()
    return loss


def places(*things):
    """The kinds of device that tensors, and models' parameters and buffers, are on."""
    tensors = []
    for thing in things:
        tensors += thing.state_dict().values() if isinstance(thing, nn.Module) else [thing]
    return " ".join(sorted({tensor.device.type for tensor in tensors}))


def run(code, names):
    """Returns the value of the last statement, if that is an expression."""
    tree = ast.parse(code)
    last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<test>", "exec"), names)
    return eval(compile(ast.Expression(last.value), "<test>", "eval"), names) if last else None


def main():
    torch.manual_seed(0)
    names = {**globals(), "Allocator": PyTorchAdaptiveGPUAllocator, "ReleasePolicy": ReleasePolicy}
    for line in sys.stdin:
        try:
            answer = {"value": run(json.loads(line), names)}
        except (Exception, KeyboardInterrupt) as error:
            answer = {"error": f"{type(error).__name__}: {error}", "trace": traceback.format_exc()}
        print(json.dumps(answer, default=str), flush=True)


main()
