"""Runs samples of PyTorch's databases of ops and modules on "cuda", and saves what each gives.

    sweep.py FILE SAMPLES [COUNT | NAME...]

SAMPLES is how many to take of each entry, in each setting. COUNT picks that many entries by a seed.
"""

import contextlib
import copy
import itertools
import pickle
import random
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.testing._internal import common_methods_invocations as ops
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map
from waits import Waits, raise_instead_of_waiting


class Setting(NamedTuple):
    name: str
    dtype: torch.dtype  # of the samples
    autocast: torch.dtype | None = None
    is_activation: bool = False  # whether the first operand has autocast's type already
    on_host: int | None = None  # the place of an operand that stays there


SETTINGS = [
    Setting("float32", torch.float32),
    Setting("int64", torch.int64),
    Setting("complex64", torch.complex64),
    Setting("bfloat16", torch.bfloat16),
    Setting("float16", torch.float16),
    Setting("autocast float16", torch.float32, torch.float16),
    Setting("autocast float16 activation", torch.float32, torch.float16, True),
    Setting("autocast bfloat16 activation", torch.float32, torch.bfloat16, True),
    Setting("first on the host", torch.float32, on_host=0),
    Setting("last on the host", torch.float32, on_host=-1),
]
LARGEST_SAMPLE = 20_000  # elements
MOST_NUMBERS = 200  # that are kept of a result


def seed():
    random.seed(0), np.random.seed(0), torch.default_generator.manual_seed(0)


def some(samples, count):
    """They are made on the host, where both runs draw the same numbers."""
    seed()
    samples = list(itertools.islice(samples, 10 * count))
    return random.Random(0).sample(samples, min(count, len(samples)))


def sent(values, setting):
    """Returns None where the setting would add nothing."""
    tensors = tensors_in(values)
    is_mixed = setting.on_host is not None
    if (is_mixed and len(tensors) < 2) or sum(map(torch.numel, tensors)) > LARGEST_SAMPLE:
        return None

    def send(value):
        if not isinstance(value, torch.Tensor):
            is_device = isinstance(value, (str, torch.device)) and str(value) == "cpu"
            return "cuda" if is_device else value
        device = "cpu" if is_mixed and value is tensors[setting.on_host] else "cuda"
        tensor = value.detach().to(device).requires_grad_(value.requires_grad)
        is_cast = setting.is_activation and value is tensors[0] and value.dtype == torch.float32
        return tensor.to(setting.autocast) if is_cast else tensor

    return tree_map(send, values, is_leaf=lambda value: isinstance(value, torch.Size))


def tensors_in(values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def calls_of_op(op, setting, count):
    """Yields a function, its operands, and any other tensors that get a gradient."""
    dtype = setting.dtype
    if dtype not in op.supported_dtypes("cpu") | op.supported_dtypes("cuda"):
        return
    learns = op.supports_autograd and dtype in op.supported_backward_dtypes("cuda")
    for sample in some(op.sample_inputs("cpu", dtype, requires_grad=learns), count):
        if operands := sent(((sample.input, *sample.args), sample.kwargs), setting):
            yield op.op, *operands, []


def calls_of_module(info, setting, count):
    if setting.dtype != torch.float32:
        return
    seed()
    inputs = info.module_inputs_func(info, "cpu", setting.dtype, True, True)
    for number, sample in enumerate(some(inputs, count)):
        made, given = sample.constructor_input, sample.forward_input
        module = info.module_cls(*made.args, **made.kwargs)
        if info.is_lazy:
            module(*given.args, **given.kwargs)
        module = copy.deepcopy(module).cuda().train(number % 2 == 0)
        if operands := sent((given.args, given.kwargs), setting):
            yield module, *operands, list(module.parameters())


def describe(value, operands):
    if not isinstance(value, torch.Tensor):
        return {
            "value": repr(value) if isinstance(value, (bool, int, str)) else type(value).__name__
        }
    facts = {
        "device": str(value.device),
        "dtype": str(value.dtype),
        "shape": tuple(value.shape),
        "layout": str(value.layout),
        "requires_grad": value.requires_grad,
    }
    if value.layout == torch.strided:
        facts["aliases"] = [torch._C._is_alias_of(value, each) for each in operands]
    numbers = value.detach().cpu().to_dense().resolve_conj().resolve_neg().flatten()
    numbers = numbers[:: len(numbers) // MOST_NUMBERS + 1]
    kind = torch.complex64 if value.is_complex() else torch.float64
    return facts | {"numbers": numbers.to(kind).numpy().copy()}


def backward(results, leaves):
    ends = [each for each in tensors_in(results) if each.requires_grad and not each.is_leaf]
    ends = [each for each in ends if each.layout == torch.strided]
    if not (ends and leaves):
        return []
    return torch.autograd.grad(ends, leaves, list(map(torch.ones_like, ends)), allow_unused=True)


def outcome_of(function, args, kwargs, weights, setting):
    operands = tensors_in((args, kwargs))
    strided = [each for each in operands if each.layout == torch.strided]
    leaves = [each for each in (*operands, *weights) if each.requires_grad]
    outcome, results = {}, []

    def forward():
        with torch.autocast("cuda", setting.autocast, setting.autocast is not None):
            results.append(function(*args, **kwargs))
        return tree_leaves(results)

    seed()
    states = torch.get_rng_state(), torch.cuda.get_rng_state()
    for stage, work in (("forward", forward), ("backward", lambda: backward(results, leaves))):
        try:
            outcome[stage] = [describe(each, strided * (stage == "forward")) for each in work()]
        except Waits as reason:
            return {"waits": str(reason)}
        except Exception as error:
            outcome[stage] = f"{type(error).__name__}: {error}"
            break
    outcome["draws on host"] = not torch.equal(states[0], torch.get_rng_state())
    outcome["draws"] = not torch.equal(states[1], torch.cuda.get_rng_state())
    return outcome


def support(entry, setting):
    """The simulator runs the CPU's kernels. The database knows the types that a real GPU takes."""
    if not isinstance(entry, ops.OpInfo):
        return {"GPU refuses type": False, "GPU takes type": True}
    dtype = setting.autocast if setting.is_activation else setting.dtype
    return {
        "GPU refuses type": setting.dtype not in entry.supported_dtypes("cuda"),
        "GPU takes type": dtype in entry.supported_backward_dtypes("cuda"),
    }


def sweep(entries, count):
    for (name, (entry, calls_of)), setting in itertools.product(entries.items(), SETTINGS):
        # The samples of a few entries cannot be made in every type.
        with contextlib.suppress(Exception):
            for number, call in enumerate(calls_of(entry, setting, count)):
                outcome = outcome_of(*call, setting)
                yield (name, setting.name, number), outcome | support(entry, setting)


def main(path, count, *chosen):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    ops.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)  # it would hide draws
    entries = {
        f"{op.name}.{op.variant_test_name}".rstrip("."): (op, calls_of_op) for op in ops.op_db
    }
    entries |= {info.name: (info, calls_of_module) for info in module_db}
    if len(chosen) == 1 and chosen[0].isdigit():
        chosen = random.Random(0).sample(sorted(entries), int(chosen[0]))
    with torch.autocast("cuda"):  # from here on, float16 passes for an activation
        torch.ones(2, 2, device="cuda").mm(torch.ones(2, 2, device="cuda"))
    raise_instead_of_waiting()
    entries = {name: entries[name] for name in chosen or entries}
    Path(path).write_bytes(pickle.dumps(dict(sweep(entries, int(count)))))


main(*sys.argv[1:])
