"""The package's names, types and errors."""

import pytest


def test_values_and_misuse(broker, puppet):
    job = puppet(broker)
    job("model = new_model(); aga = Allocator(model)")
    assert job("aga.models == [model], aga.optimizers, aga.schedulers") == [True, [], []]

    for code, kind, words in [
        ("aga.on_device_end()", "RuntimeError", "on_device_begin() first"),
        ("aga.on_device_begin('tpu')", "ValueError", "any, gpu, cuda, cpu"),
        ("Allocator(device='cuda:x')", "ValueError", "'cuda:x'"),
        ("Allocator([model])", "TypeError", ".models"),
        ("Allocator(model, 'adam')", "TypeError", ".optimizers"),
        ("aga.on_device_begin(memory_usage_hint='4G')", "ValueError", "bytes"),
        ("aga.on_device_begin(memory_usage_hint=-1)", "ValueError", "bytes"),
        ("with aga.section(): aga.on_device_begin()", "RuntimeError", "on_device_end() first"),
        ("with aga.section(): aga.on_device_end(release_policy=1)", "TypeError", "ReleasePolicy"),
        ("with aga.section(): 1 / 0", "ZeroDivisionError", "zero"),
        ("with aga: aga.on_device_begin(); 1 / 0", "ZeroDivisionError", "zero"),
    ]:
        error = job.error(code)
        assert error.startswith(kind) and words in error, code
        assert job("aga.on_device") is False and job.holds_nothing(), code

    for name in ("AGA_REQUEST_DEVICE", "AGA_INITIAL_DEVICE"):
        error = job.error(f"os.environ['{name}'] = 'tpu'; Allocator().on_device_begin()")
        assert error.startswith(f"ValueError: {name} is 'tpu'")
        job(f"del os.environ['{name}']")

    job("aga.on_device_begin(torch.device('cuda')); device = aga.get_device()")
    job("real = model[0].weight.device; torch.save(device, 'device')")
    assert job("device") == job("str(real)") == f"cuda:{job('device.index')}"
    for truth in (
        "aga.on_device and isinstance(device, str) and device.type == 'cuda'",
        "device == real and real == device and not device != real and device != 'cpu'",
        "torch.device(device) == real == torch.ones(1).to(device).device",
        "torch.load('device') == real",
    ):
        assert job(truth) is True, truth

    job("""
        from collections import OrderedDict, namedtuple
        Pair = namedtuple("Pair", "x y")
        one = torch.ones(1)
        packed = nn.utils.rnn.pack_sequence([one])
        given = OrderedDict(a=[one, (one, "text")], b=Pair(one, None), c=packed)
        sent = aga.move_tensor_to_device(given)
    """)
    assert job("places(sent['a'][0], sent['a'][1][0], sent['b'].x, sent['c'].data)") == "cuda"
    assert job("places(one, given['b'].x, sent['c'].batch_sizes), sent['a'][1][1]") == [
        "cpu",
        "text",
    ]
    kinds = "[type(each).__name__ for each in (sent, sent['a'], sent['a'][1], sent['b'])]"
    assert job(kinds) == ["OrderedDict", "list", "tuple", "Pair"]


MODES = """
import sys
from adaptive_gpu_allocator import adaptive_gpu_allocator, env

assert "torch" not in sys.modules
for mode in ("auto_mode", "manual_mode_without_restart", "manual_mode_with_restart"):
    try:
        getattr(env, f"ensure_{mode}")()
        print(mode, env.launched_from_agarun())
    except RuntimeError as error:
        assert "set AGA_" in str(error)
"""


@pytest.mark.parametrize(
    ("launcher", "variables", "expected"),
    [
        ("agarun", {}, "manual_mode_without_restart True"),
        ("agarun --without-aga", {"AGA_ENABLE_AUTO": "0"}, "manual_mode_without_restart True"),
        ("agarun", {"AGA_ENABLE_AUTO": "1"}, "auto_mode True"),
        ("agarun", {"AGA_USE_RESTART": "1"}, "manual_mode_with_restart True"),
        ("env", {}, "manual_mode_without_restart False"),
    ],
)
def test_env_tells_the_mode_without_importing_torch(broker, launcher, variables, expected):
    env = variables | {"PYTHONPATH": str(broker.prefix / "lib/aga/python")}
    assert broker.output(*launcher.split(), "python", "-c", MODES, env=env) == expected
