"""with_adaptive_gpu refuses bad arguments at the call, with no cluster."""

import pytest
import ray

from adaptive_gpu_allocator._ray.options import agarun_options
from adaptive_gpu_allocator.ray import with_adaptive_gpu


@pytest.mark.parametrize(
    ("terms", "kind", "words"),
    [
        ({"gpus": 0}, ValueError, 'use device="cpu"'),
        ({"gpus": -1}, ValueError, "gpus is -1"),
        ({"gpus": 1.5}, ValueError, "gpus is 1.5"),
        ({"gpus": float("nan")}, ValueError, "gpus is nan"),
        ({"gpus": float("inf")}, ValueError, "gpus is inf"),
        ({"gpus": "half"}, ValueError, "gpus is 'half'"),
        ({"gpus": True}, TypeError, "gpus is True"),
        ({"mem": "lots"}, ValueError, "mem is 'lots'"),
        ({"mem": 0}, ValueError, "mem is 0"),
        ({"mem": -5}, ValueError, "mem is -5"),
        ({"mem": [1]}, TypeError, "mem is"),
        ({"gpus": 2, "mem": "1G"}, ValueError, "not both"),
        ({"device": "tpu"}, ValueError, "no device 'tpu'"),
    ],
)
def test_bad_terms(terms, kind, words):
    with pytest.raises(kind, match=words):
        with_adaptive_gpu(print, **terms)


def test_what_cannot_be_wrapped():
    class Server:
        async def serve(self):
            pass

    remote = ray.remote(lambda: None)
    for target, words in (("PPO", "not 'PPO'"), (remote, "remote already"), (Server, "is async")):
        with pytest.raises(TypeError, match=words):
            with_adaptive_gpu(target)


@pytest.mark.parametrize(
    ("gpus", "text"), [(1 / 6, "0.166666"), (0.3, "0.3"), (1e-5, "0.00001"), (10, "10"), (1.0, "1")]
)
def test_fractions_are_rounded_down(gpus, text):
    assert agarun_options(gpus, None, "any")["--gpus"] == text
