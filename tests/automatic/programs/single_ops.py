"""Prints, as JSON, what each of some small uses of PyTorch gives."""

# The expressions are long, and use these imports.
# ruff: noqa: E501, F401

import copy
import json
import math
import pickle
import warnings
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from waits import Waits, raise_instead_of_waiting


def host(*shape, requires_grad=False):
    return torch.linspace(1, 2, math.prod(shape)).reshape(shape).requires_grad_(requires_grad)


def gpu(*shape, requires_grad=False):
    return host(*shape).cuda().requires_grad_(requires_grad)


def index(*values, device="cpu"):
    return torch.tensor(values, device=device).squeeze()


def after_write(source, convert):
    """Shows whether the two share memory."""
    result = convert(source)
    with torch.no_grad():
        source *= 3
    return result, result is source


def gradients(leaf, use):
    seen = []
    middle = use(leaf)
    middle.register_hook(seen.append)
    given = torch.ones_like(middle)
    middle.backward(given)
    given *= 5
    return seen[0].device, leaf.grad


def moved(module, *args, **kwargs):
    module(torch.ones(2, device=module.weight.device)).sum().backward()
    weight = module.weight
    return module.to(*args, **kwargs).weight is weight, weight, weight.grad, module.bias


def linear():
    torch.manual_seed(0)
    return nn.Linear(2, 2)


def with_data(tensor, data):
    (tensor * 2).sum().backward()
    tensor.data = data
    return tensor, tensor.grad


def assigned(tensor, key, value):
    tensor[key] = value
    return tensor


def mapped(load):
    torch.save(host(3), "mapped.pt")
    safetensors.torch.save_file({"x": host(3)}, "mapped.safetensors")
    Path("mapped.raw").write_bytes(host(3).numpy().tobytes())
    tensor = load()
    for path in Path().glob("mapped.*"):
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
    return tensor


def labelled(tensor, label):
    tensor.label = label
    return tensor


def pinned_batch(**options):
    loader = torch.utils.data.DataLoader(list(host(4, 2)), 2, pin_memory=True, **options)
    return list(loader)


def cast(compute, dtype=torch.float16, device="cuda"):
    with torch.autocast(device, dtype):
        return compute()


def stale_weight():
    layer = linear().cuda()
    first = layer(gpu(2))
    layer.weight.data.zero_()
    return first, layer(gpu(2))


class Square(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(context, x):
        context.save_for_backward(x)
        return x @ x

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(context, gradient):
        (x,) = context.saved_tensors
        return gradient @ x.T + x.T @ gradient


def trained(make=torch.optim.SGD, scale=4.0, use=lambda layer, x: layer(x), **options):
    layer = linear().cuda()
    optimizer = make(layer.parameters(), lr=0.125, **options)
    scaler = torch.amp.GradScaler(init_scale=scale)
    for _ in range(2):
        loss = cast(lambda: use(layer, gpu(2, 2, requires_grad=True)).square().mean())
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(layer.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
    return layer.weight, scaler.get_scale()


def on_both_sides(make, **options):
    weights = [host(2, requires_grad=True), gpu(2, requires_grad=True)]
    optimizer = make(weights, lr=0.125, **options)
    for weight in weights:
        weight.square().sum().backward()
    nn.utils.clip_grad_norm_(weights, 1.0)
    optimizer.step()
    return weights


def kept_by_old_hook():
    layer, kept = linear().cuda(), []
    layer.register_backward_hook(lambda _, inputs, outputs: kept.extend([inputs[0], outputs[0]]))
    layer(gpu(2, 2)).square().sum().backward()
    return [each * gpu(2) for each in kept]


def custom_op_under_autocast():
    library = torch.library.Library("example", "FRAGMENT")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, "CompositeExplicitAutograd")
    library.impl("twice", lambda x: x.double() * 2, "AutocastCUDA")
    return cast(lambda: torch.ops.example.twice(gpu(2)))


def packed(lengths):
    return nn.utils.rnn.pack_padded_sequence(gpu(3, 2, 2), lengths)


# One expression a line. These must not wait.
RUN = """
moved(linear(), device="cuda")
moved(linear(), device=torch.device("cuda", 0), dtype=torch.float64, non_blocking=True)
moved(linear(), gpu(1))
moved(linear(), tensor=gpu(1))
moved(linear().cuda(), host(1))
moved(linear().cuda(), device="cpu")
moved(linear().cuda(), torch.float64)
linear().to("meta").to_empty(device="cuda").weight.device
after_write(host(2), torch.Tensor.cuda)
after_write(host(2, requires_grad=True), torch.Tensor.cuda)
after_write(nn.Parameter(host(2)), torch.Tensor.cuda)
after_write(gpu(2), torch.Tensor.cuda)
after_write(gpu(2), torch.Tensor.cpu)
after_write(gpu(2), lambda x: x.to("cuda:0", copy=True))
after_write(gpu(2), lambda x: x.type(torch.FloatTensor))
after_write(gpu(2), lambda x: x.type_as(host(1)))
after_write(gpu(2), torch.as_tensor)
after_write(gpu(2), lambda x: torch.as_tensor(data=x, device="cpu"))
after_write(host(2), lambda x: torch.as_tensor(data=x, device="cuda"))
after_write(host(2), lambda x: torch.asarray(x, device="cuda"))
after_write(host(2), torch.Tensor.pin_memory)
after_write(host(2).pin_memory(), torch.Tensor.pin_memory)
after_write(host(2).pin_memory(), torch.Tensor.cuda)
after_write(host(2).share_memory_(), torch.Tensor.cuda)
after_write(gpu(2), torch.Tensor.share_memory_)
after_write(gpu(2), copy.copy)
after_write(gpu(2), copy.deepcopy)
after_write(np.ones(2), lambda x: torch.from_numpy(x).cuda())
after_write(np.ones(2), lambda x: torch.as_tensor(data=x, device="cuda"))
after_write(np.ones(2), lambda x: torch.frombuffer(x, dtype=torch.float64).cuda())
after_write(np.ones(2), lambda x: torch.asarray(x, device="cuda"))
after_write(np.ones(2, "float32"), gpu(1).new)
after_write(host(2), lambda x: torch.sparse_coo_tensor([[0, 1]], x, device="cuda")._values())
after_write(gpu(2), lambda x: torch.sparse_coo_tensor([[0, 1]], x, (2,))._values())
after_write(gpu(2), lambda x: torch.sparse_coo_tensor([[0, 1]], x, device="cpu")._values())
after_write(host(2), lambda x: torch.sparse_coo_tensor([[0, 1]], x).cuda()._values())
nn.Parameter(host(2).to_sparse().cuda()).device, host(2, 2).to_sparse_csr().cuda().values()
torch.asarray(host(2), device="cuda", copy=False)
host(2, 3).T.cuda(), host(4, 4)[::2, 1:].cuda(), host(2).expand(3, 2).cuda(), gpu(4, 4).T[::2].cpu()
host(2, 3).T.to("cuda", memory_format=torch.contiguous_format), host(4, 4)[::2].pin_memory()
host(1, 2, 3, 3).cuda(memory_format=torch.channels_last)
torch.ones(2, dtype=torch.cfloat).conj().cuda().is_conj()
gpu(2).to("cpu", non_blocking=True).is_pinned(), gpu(2).cpu().is_pinned(), gpu(2).is_pinned()
torch.ones(2, pin_memory=True)[1:].is_pinned(), host(2).pin_memory().clone().is_pinned()
gpu(2).pin_memory()
torch.ones(2, device="cuda", pin_memory=True)
[each.is_pinned() for each in pinned_batch()], [each.is_pinned() for each in pinned_batch(num_workers=1)]
gpu(2).is_shared(), gpu(2).untyped_storage().nbytes()
gradients(host(2, requires_grad=True), torch.Tensor.cuda)
gradients(gpu(2, requires_grad=True), torch.Tensor.cpu)
gradients(host(2, requires_grad=True), lambda x: torch.as_tensor(x, device="cuda"))
gradients(host(2, requires_grad=True), gpu(2).copy_)
gradients(host(requires_grad=True), lambda x: gpu() + x)
torch.autograd.grad((leaf := host(2, requires_grad=True)).cuda().square().sum(), leaf, create_graph=True)
with_data(gpu(2, requires_grad=True), host(2))
mapped(lambda: torch.load("mapped.pt", mmap=True, map_location="cuda"))
mapped(lambda: torch.load("mapped.pt", mmap=True).cuda())
mapped(lambda: safetensors.torch.load_file("mapped.safetensors", device="cuda")["x"])
mapped(lambda: torch.from_file("mapped.raw", shared=True, size=3).cuda())
mapped(lambda: torch.load("mapped.pt", map_location="cuda").resize_(9)[:3])
mapped(lambda: torch.load("mapped.pt", map_location=lambda storage, _: storage.cuda(0)))
[isinstance(x, kind) for x in (gpu(1), host(1), 1) for kind in (torch.FloatTensor, torch.cuda.FloatTensor, torch.cuda.LongTensor)]
repr(gpu(2)), repr(nn.Parameter(gpu(2))), repr(host(2, requires_grad=True).cuda()), repr(gpu(2, requires_grad=True).cpu())
pickle.loads(pickle.dumps([gpu(2), host(2), nn.Parameter(gpu(2))]))
copy.deepcopy(labelled(host(2), gpu(2))).label, copy.deepcopy(labelled(gpu(2), host(2))).label
copy.deepcopy(linear().cuda()).weight
torch.set_rng_state(torch.get_rng_state().cuda())
F.l1_loss(gpu(2), -gpu(2), weight=gpu(2) ** 4), F.l1_loss(host(2), -host(2), weight=host(2) ** 4)
torch.chain_matmul(gpu(2, 2), gpu(2, 2), out=(out := gpu(2, 2))), out
gpu(1, 1, 2, 2).dim_order(ambiguity_check=True)
torch.vander(gpu(2)), torch.linspace(gpu(), gpu() + 1, 2), torch.full((2,), gpu())
cast(lambda: linear().cuda()(gpu(2))), cast(lambda: linear()(host(2)))
cast(lambda: (linear().cuda()(gpu(2)), linear()(host(2))), torch.bfloat16, "cpu")
cast(lambda: cast(lambda: (gpu(2, 2) @ gpu(2), host(2, 2) @ host(2))), torch.bfloat16, "cpu")
cast(lambda: [each(gpu(2, 2) @ gpu(2, 2)) for each in (torch.sum, torch.exp, torch.norm, torch.tanh)])
cast(lambda: torch.atan2(gpu(2, 2) @ gpu(2), host()))
cast(lambda: gpu(2, 2).type_as(gpu(2, 2) @ gpu(2))), gpu(2, 2).to(cast(lambda: gpu(2, 2) @ gpu(2)).dtype)
cast(lambda: (gpu(2, 2) * 300) @ (gpu(2) * 300))
cast(lambda: F.binary_cross_entropy(gpu(2).sigmoid(), gpu(2).sigmoid()))
cast(lambda: F.binary_cross_entropy(host(2).sigmoid(), host(2).sigmoid()))
cast(stale_weight)
cast(lambda: nn.LSTM(2, 2).cuda()(packed([3, 2]))[0].data.dtype)
trained(), trained(scale=2.0**40), trained(torch.optim.AdamW, fused=True)
trained(use=lambda layer, x: Square.apply(layer(x)))
trained(use=lambda layer, x: checkpoint(layer, x, use_reentrant=False))
trained(use=lambda layer, x: checkpoint(layer, x, use_reentrant=True))
trained(torch.optim.Adam, capturable=True), trained(torch.optim.NAdam), trained(torch.optim.ASGD)
on_both_sides(torch.optim.Adam, foreach=True), on_both_sides(torch.optim.Adam, fused=True)
kept_by_old_hook()
gpu(2) * host(), host() - gpu(2), host() / gpu(), 2 ** gpu(2) > host(), gpu(2).add_(host())
torch.where(gpu(2) > 1, host(), gpu(2)), gpu(2).masked_fill(gpu(2) > 1, host()), gpu(2).fill_(host())
gpu(3)[index(0, 2)], gpu(3)[host(3) > 1], gpu(3, 2)[index(0, 1, device="cuda"), index(0, 1)]
host(3, 2)[index(1, device="cuda")], host(3)[: index(2, device="cuda")], host(3, 2)[index(0, 1), index(1, device="cuda")]
host(4).topk(index(2, device="cuda")), gpu(4).topk(k=index(2)), host(4).view(2, index(2, device="cuda"))
host(2).repeat(index(2, device="cuda")), torch.add(host(2), host(2), alpha=gpu()), torch.ones(index(2, device="cuda"))
F.pad(host(2), (index(1, device="cuda"), 0)), F.leaky_relu(gpu(2), host()), gpu(4).split(index(2))
host(2).view_as(gpu(2)), gpu(1).expand_as(host(2)), host(2, 2).T.reshape_as(gpu(4))
host(2).copy_(gpu(2)), gpu(2).copy_(host(2)), gpu(2).new_tensor(host(2)), host(2).new_tensor(gpu(2))
assigned(host(2, 2), 0, gpu(2)), assigned(host(2), 1, gpu()), assigned(gpu(2, 2), (..., 0), host(2))
assigned(gpu(3), index(0, 1), gpu(2)), assigned(gpu(3), gpu(3) > 1, host())
gpu(3).index_put((index(0, 1),), gpu(2)), torch.broadcast_tensors(host(1), gpu(2))
torch._foreach_mul([gpu(2), host(2)], [host(), host(2)]), torch._foreach_norm([host(2), gpu(2)])
F.ctc_loss(gpu(4, 1, 3).log_softmax(2), index(1, 2)[None], torch.tensor([4]), torch.tensor([2]))
nn.utils.rnn.pad_packed_sequence(packed(index(3, 2))), gpu(4).tensor_split(index(1, 2))
"""

# A GPU refuses most of these.
WAIT = """
gpu(2) + host(2)
host(2) * gpu()
host().add_(gpu())
torch.cat([gpu(2), host(2)])
torch.stack([gpu(), host()])
torch.add(gpu(2), gpu(2), out=host(2))
linear().cuda()(host(2))
linear()(gpu(2))
nn.LSTM(2, 2).cuda()(gpu(1, 1, 2), (host(1, 1, 2), host(1, 1, 2)))
F.cross_entropy(gpu(2, 2), index(0, 1))
F.embedding(index(0, 1), gpu(2, 2))
host(3)[index(0, 1, device="cuda")]
assigned(gpu(3), index(0, 1), host(2))
torch.equal(gpu(2), host(2))
torch.sparse_coo_tensor(index(0, 1)[None], gpu(2))
torch._foreach_add([gpu(2)], [host(2)])
setattr(gpu(2, requires_grad=True), "grad", host(2))
(x := gpu(2, requires_grad=True)).register_hook(lambda gradient: gradient * torch.ones(2)), x.sum().backward()
packed(index(3, 2, device="cuda"))
gpu(4).tensor_split(index(1, 2, device="cuda"))
gpu(2).apply_(abs)
torch.histogram(gpu(4), 2)
index(1, 2, device="cuda") @ index(1, 2, device="cuda")
index(1, 2, device="cuda") // 0
torch.linalg.lstsq(gpu(3, 2), gpu(3, 1))
torch.fft.rfft(cast(lambda: gpu(2, 2) @ gpu(2)))
custom_op_under_autocast()
linear().cuda().half()
gpu(2).data_ptr()
gpu(2).untyped_storage().device
gpu(2).storage()[0]
torch.utils.dlpack.to_dlpack(gpu(2))
"""


def describe(value):
    if isinstance(value, (list, tuple)):
        return list(map(describe, value))
    if not isinstance(value, torch.Tensor):
        return str(value)
    kind = f"{value.device} {value.dtype} {value.shape} {value.stride()} {value.requires_grad}"
    return [kind, *(f"{each:.3g}" for each in value.flatten().tolist())]


def outcome(expression):
    try:
        return describe(eval(expression))
    except Waits as reason:
        return f"waits, since {reason}"
    except Exception as error:
        return f"raises {type(error).__name__}"


warnings.simplefilter("ignore")
gpu(1)
raise_instead_of_waiting()
groups = [text.strip().splitlines() for text in (RUN, WAIT)]
print(json.dumps([{line: outcome(line) for line in group} for group in groups]))
