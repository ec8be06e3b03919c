"""A custom Function and a gradient hook, which both keep tensors. There is no optimizer."""

import torch

kept = []


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        assert gradient.device == x.device == torch.device("cuda:0")
        kept.append(gradient * 2)
        return gradient * torch.full((4,), 3.0, device="cuda") * x**2


weight = torch.linspace(-1, 1, 4, device="cuda", requires_grad=True)
for _ in range(8):
    cube = Cube.apply(weight)
    cube.register_hook(lambda gradient: kept.append(gradient.clone()))
    cube.square().sum().backward()
    with torch.no_grad():
        weight -= 0.05 * weight.grad
    weight.grad = None
    print("loss", torch.stack(kept).abs().sum().item())
