"""What a program begins before a move, and ends after it. For compare.py."""

import torch
from torch import nn
from torch.autograd.graph import get_gradient_edge, register_multi_grad_hook, save_on_cpu
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def programs(*names):
    """Three times, so that each begins at each stop of a route."""
    chosen = [each for each in PROGRAMS if each.__name__ in names or not names]
    for each in chosen:
        for start in range(3):
            yield f"{each.__name__} {start}", each


def network():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    return model.cuda(), torch.randn(5, 3).cuda()


def gradients(model):
    return [each.grad for each in model.parameters()]


def complaint(call):
    try:
        call()
    except RuntimeError as error:
        return str(error)[:40]
    return "none"


# Graphs.


@program
def old_graph(move):
    model, x = network()
    old = model(x)
    move()
    old.square().sum().backward()
    return old, repr(old).split()[-1], gradients(model)


@program
def old_and_new_graphs_reach_a_leaf_once(move):
    model, x = network()
    seen = []
    model[0].weight.register_hook(lambda gradient: gradient.clamp(-0.5, 0.5))
    model[0].weight.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad + 0))
    first = model(x)
    move()
    second = model(x + 1) * first
    move()
    (second + first + model(x)).sum().backward()
    move()
    move()
    return seen, gradients(model)


@program
def second_backward_and_overwritten_weights_fail(move):
    model, x = network()
    spent, kept, early, late = (model(x).sum() for _ in range(4))
    spent.backward()
    with torch.no_grad():
        bias = model[0].bias
    result = bias.exp()
    move()
    kept.backward(retain_graph=True)
    kept.backward()
    said = [complaint(spent.backward), complaint(kept.backward)]
    with torch.no_grad():
        model[2].weight.add_(1)
        result.add_(1)
    said += [complaint(early.backward), complaint(result.sum().backward)]
    move()
    said += [complaint(late.backward), complaint(kept.backward)]
    move()
    move()
    return said


@program
def writes_to_views_that_retain_their_gradients(move):
    weight = torch.ones(2, 3, device="cuda", requires_grad=True)
    first, second = weight * 2, weight * 3
    written, under_written_base = first.t(), second[0]
    for each in (written, under_written_base):
        each.retain_grad()
    read, seen = weight * 4, []
    (unwritten := read.view(-1)).retain_grad()
    read.register_hook(lambda _: seen.append(unwritten.grad + 0))
    move()
    unwritten.sum().backward()
    written.mul_(3)
    second.mul_(5)
    (written.square().sum() + under_written_base.square().sum()).backward()
    return written.grad, under_written_base.grad, weight.grad, seen


class Scaled(torch.Tensor):
    """It keeps one part on the host, and names its device apart from its parts."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, payload, scale, device):
        wrapper = cls._make_wrapper_subclass(cls, payload.shape, device=device)
        wrapper.payload, wrapper.scale = payload, scale
        return wrapper

    def __tensor_flatten__(self):
        return ["payload", "scale"], self.device

    @staticmethod
    def __tensor_unflatten__(parts, device, size, stride):
        return Scaled(parts["payload"], parts["scale"], device)

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        payload = func(args[0].payload, *args[1:], **(kwargs or {}))
        return Scaled(payload, args[0].scale, payload.device)


@program
def wrappers_with_a_part_on_the_host(move):
    payload = torch.ones(3, device="cuda")
    wrapper = Scaled(payload, torch.full([2], 5.0), payload.device)
    move()
    payload += 1
    return str(wrapper.device), wrapper.payload, wrapper.scale.numpy().tolist()


@program
def jagged_tensors(move):
    values, offsets = torch.arange(9.0).view(3, 3).cuda(), torch.tensor([0, 1, 3]).cuda()
    first = torch.nested.nested_tensor_from_jagged(values, offsets)
    second = first * 2
    move()
    values += 1
    weight = torch.ones(3, device="cuda", requires_grad=True)
    total = first + second
    (total * weight).sin().values().sum().backward()
    return total.values(), weight.grad


@program
def gradients_of_inner_results(move):
    model, x = network()
    inner = model[0](x)
    view = inner.t()
    retained = inner * 2
    seen = []
    for each in (view, retained):
        each.retain_grad()
    (hidden := view.sin()).register_hook(lambda gradient: seen.append(gradient + x.sum()))
    outer = hidden.sum() * retained.sum()
    edge = get_gradient_edge(inner)
    del hidden
    move()
    found = torch.autograd.grad(outer + inner.sum(), [inner, edge], retain_graph=True)
    view.grad = retained.grad = None
    inner.register_hook(lambda gradient: seen.append(gradient + 0))
    (outer + retained.mul_(3).sum()).backward()
    return found, seen, view.grad, retained.grad


@program
def write_through_an_old_view(move):
    model, x = network()
    result = model(x) + 1
    column, (left, right) = result[:, 0], model(x).chunk(2, 1)
    move()
    column.mul_(3)
    (result.sum() + (left * right).sum()).backward()
    return result, gradients(model), complaint(lambda: left.add_(1))


@program
def second_derivative(move):
    model, x = network()
    points = x.requires_grad_()[:, :3]
    value = model(points).sum()
    move()
    (slope,) = torch.autograd.grad(value, points, create_graph=True)
    (curve,) = torch.autograd.grad(slope.square().sum(), points, retain_graph=True)
    move()
    slope.square().sum().backward()
    move()
    move()
    return slope, curve, gradients(model)


class OnHost(torch.autograd.Function):
    @staticmethod
    def forward(context, scale, x, unused):
        context.scale, context.x = scale, x.detach().numpy().copy()
        return x * x * scale, x + 1

    @staticmethod
    def backward(context, first, second):
        return None, torch.from_numpy(first.numpy() * 2 * context.x * context.scale) + second, None


class OnGpu(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.mask = x > 0
        context.save_for_backward(result := x.exp())
        return result

    @staticmethod
    def backward(context, gradient):
        assert gradient.is_cuda
        return gradient * context.saved_tensors[0] * context.mask * torch.ones(2, device="cuda")


@program
def custom_functions_on_both_sides(move):
    model, x = network()
    scale = torch.ones(3, requires_grad=True)
    result = OnHost.apply(3, OnGpu.apply(model(x * scale.cuda())).cpu(), x)[0].cuda().sin()
    move()
    result.sum().backward()
    return scale.grad, gradients(model)


@program
def custom_function_at_the_end(move):
    model, x = network()
    result = OnGpu.apply(model(x))
    move()
    move()
    move()
    move()
    result.sum().backward()
    return gradients(model)


@program
def saved_through_hooks(move):
    model, x = network()
    x.requires_grad_()
    results = [checkpoint(model, x + 1, use_reentrant=each) for each in (True, False)]
    with save_on_cpu():
        results.append(model(x))
    move()
    sum(results).square().sum().backward()
    return gradients(model)


@program
def layers_that_save_more_than_their_inputs(move):
    torch.manual_seed(0)
    layers = [nn.EmbeddingBag(9, 4), nn.BatchNorm1d(4), nn.LayerNorm(4), nn.LSTM(4, 4)]
    model = nn.ModuleList([*layers, nn.Conv1d(1, 2, 2), nn.MultiheadAttention(3, 1)]).cuda()
    nn.init.ones_(model[4].bias)
    x = model[3](model[2](model[1](model[0](torch.randint(9, (6, 2)).cuda()))))[0]
    x = model[4](x[:, None]).relu_()
    result = model[5](x, x, x, need_weights=False)[0]
    move()
    result.square().sum().backward()
    return gradients(model)


@program
def views_that_autograd_does_not_follow(move):
    model, _ = network()
    halves = model[0].weight.chunk(2)
    with torch.no_grad():
        rows = model[2].weight[:1]
        model[0].weight.add_(1)
    move()
    return rows.detach(), halves[0].detach()


@program
def leaves_that_are_frozen_meanwhile(move):
    model, x = network()
    result = model(x)
    model.requires_grad_(False)
    move()
    model[0].requires_grad_()
    result.sum().backward()
    return gradients(model)


@program
def recomputation_updates_statistics_only_in_backward(move):
    x = network()[1].requires_grad_()
    norms = [nn.BatchNorm1d(3).cuda() for _ in range(2)]
    results = [checkpoint(lambda x, f=each: f(x).sin(), x, use_reentrant=False) for each in norms]
    move()
    results[0].sum().backward()
    return [list(each.buffers()) for each in norms]


class Sparing(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.set_materialize_grads(False)
        return x * 2, x * 3

    @staticmethod
    def backward(context, first, second):
        return first * (2 if second is None else 0)


@program
def custom_function_that_wants_no_zeros(move):
    model, x = network()
    result = Sparing.apply(model(x))[0]
    move()
    result.sum().backward()
    return gradients(model)


# Hooks.


@program
def hooks_follow_their_leaf(move):
    model, x = network()
    seen = []
    model.cpu()[0].weight.register_hook(lambda gradient: seen.append(gradient + 0))
    model.cuda()(x).sum().backward()
    model[2].weight.register_hook(lambda gradient: seen.append(gradient + 0))
    move()
    model.cpu()(x.cpu()).sum().backward()
    return seen


@program
def hooks_on_accumulators(move):
    model, x = network()
    nodes = [get_gradient_edge(each).node for each in model.parameters()]
    seen = []
    doubling = nodes[0].register_prehook(lambda gradients: (gradients[0] * 2,))
    nodes[1].register_hook(lambda _, gradients: seen.append(gradients[0] + x.sum()))
    register_multi_grad_hook(list(model.parameters()), lambda all: seen.append(all[2] + 0))
    for step in range(4):
        model(x).sum().backward()
        move()
        if step == 1:
            doubling.remove()
            nodes[2].register_hook(lambda *_: seen.append("late"))
    return sorted(map(str, map(type, seen))), seen[:2], gradients(model)


@program
def hooks_on_modules(move):
    model, x = network()
    seen = []
    model[1].register_full_backward_hook(lambda _, before, after: seen.append(before + after))
    result = model(x)
    result.grad_fn.register_prehook(lambda gradients: (gradients[0] * x[0, 0],))
    move()
    result.sum().backward()
    return seen, gradients(model)


# Random numbers.


def draw_all(generator=None):
    ones = torch.ones(4, 32, device="cuda", requires_grad=True)
    strided, weight = torch.zeros(40, device="cuda"), nn.Parameter(torch.zeros(3, 3).cuda())
    strided[::2].normal_(generator=generator)
    nn.init.kaiming_uniform_(weight, generator=generator)
    drawn = [torch.rand(3, device="cuda", generator=generator, requires_grad=True), strided, weight]
    drawn += [torch.randn(3, generator=generator, out=torch.empty(3).cuda())]
    drawn += [torch.multinomial(ones, 5, generator=generator)]
    if generator is None:
        drawn += [functional.dropout(ones), functional.dropout(ones + 0, inplace=True)]
        drawn += torch.autograd.grad(sum(drawn[-2:]).sum(), ones)
        with torch.autocast("cuda"):
            heads = ones.view(1, 1, 4, 32)
            drawn += [functional.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.5)]
    return drawn


def same(first, second):
    def kind(tensor):
        return tensor.device, tensor.dtype, tensor.is_leaf, tensor.requires_grad

    return [kind(a) == kind(b) and torch.equal(a, b) for a, b in zip(first, second, strict=True)]


SEEDS = iter(range(100, 1000))


@program
def a_seed_repeats(move):
    torch.manual_seed(seed := next(SEEDS))
    first = draw_all()
    move()
    later = draw_all()
    torch.manual_seed(seed)
    functional.dropout(first[1], training=False)
    return same(first, draw_all()), same(later, draw_all()), same(first, later)


@program
def a_state_repeats(move):
    torch.manual_seed(next(SEEDS))
    draw_all()
    state = torch.cuda.get_rng_state()
    first = draw_all()
    move()
    torch.cuda.set_rng_state(state)
    return same(first, draw_all())


@program
def a_generator_repeats(move):
    seed = next(SEEDS)
    first = draw_all(torch.Generator("cuda").manual_seed(seed))
    move()
    return same(first, draw_all(torch.Generator("cuda").manual_seed(seed)))


@program
def checkpointing_repeats_its_dropout(move):
    torch.manual_seed(next(SEEDS))
    x = torch.ones(64, device="cuda", requires_grad=True)
    results = [checkpoint(functional.dropout, x, use_reentrant=each) for each in (True, False)]
    move()
    sum(results).sum().backward()
    return torch.equal(x.grad, sum(results))


@program
def pinned_memory_stays_pinned(move):
    network()
    pinned = torch.ones(3).pin_memory()
    move()
    return pinned.is_pinned(), pinned.pin_memory() is pinned


@program
def a_second_gpu_is_refused(move):
    move()
    return complaint(lambda: torch.ones(1, device="cuda:5"))[:34]


@program
def the_hosts_generator_is_refused(move):
    move()
    return complaint(lambda: torch.rand(1, device="cuda", generator=torch.Generator()))
