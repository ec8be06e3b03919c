"""Keeps what the program is told about its GPU true, even if the machine's cards differ.

After each answer, the job no longer moves to a card that would have answered differently.
"""

import threading
import types
from collections.abc import Callable
from typing import Any

import torch

from ..._pytorch import internals
from ..._pytorch.patching import Function
from ..._pytorch.wrappers import host_memory
from ..core import threads, visibility
from ..job.job import Job
from . import indices

# What a function of torch.cuda reveals of a card's properties.
Fact = Callable[[Any], object]


def model(card: Any) -> object:
    """Cards of one model differ a little in their memory, with ECC for example."""
    return card.name, capability(card), round(card.total_memory / (1 << 30))


def capability(card: Any) -> object:
    return card.major, card.minor


def _has_native_bfloat16(card: Any) -> object:
    return card.major >= 8


class _Question(threading.local):
    # The outermost call sets this, since every call ends in get_device_properties().
    fact: Fact | None = None


_question = _Question()
_ruled_out: set[int] = set()


def ask(fact: Fact, job: Job, original: Function, *args: Any, **kwargs: Any) -> Any:
    outer = _question.fact
    _question.fact = outer or fact
    try:
        return original(*args, **kwargs)
    finally:
        _question.fact = outer


def is_bf16_supported(job: Job, original: Function, *args: Any, **kwargs: Any) -> Any:
    """Every card can emulate bfloat16, so only a question about native support rules any out."""
    emulation_counts = args[0] if args else kwargs.get("including_emulation", True)
    fact: Fact = (lambda card: True) if emulation_counts else _has_native_bfloat16
    return ask(fact, job, original, *args, **kwargs)


def is_tf32_supported(job: Job, original: Function) -> Any:
    return ask(_has_native_bfloat16, job, original)


def properties(job: Job, original: Function, device: object = None) -> Any:
    """On the stand-in, returns the properties of the first GPU that the job may still get."""
    if internals.is_initializing_cuda():  # PyTorch's own checks
        return _describe(job.gpu.index if job.gpu else 0)
    job.need()
    indices.check(job, device, AssertionError, "Invalid device id")
    if not job.has_gpus:
        return _describe_cpu()
    possible = [each for each in range(internals.cuda_device_count()) if each not in _ruled_out]
    card = _describe(job.granted.index if job.granted else possible[0])
    if not (job.granted and job.must_stay):
        _limit_to_matching_cards(job, card, possible, _question.fact or model)
    return card


def _limit_to_matching_cards(job: Job, card: Any, possible: list[int], fact: Fact) -> None:
    alike = [each for each in possible if fact(_describe(each)) == fact(card)]
    if alike in (possible, []):
        return
    _ruled_out.update(set(possible).difference(alike))
    with threads.move_lock():
        if job.granted:
            job.source.limit_to(",".join(map(visibility.uuid_of, alike)))
        else:
            job.moves.ask_only_for(*alike)


def _describe(ordinal: int) -> Any:
    return internals.cuda_properties(ordinal)


def _describe_cpu() -> Any:
    return types.SimpleNamespace(
        name="CPU",
        major=8,
        minor=0,
        total_memory=host_memory()[1],
        multi_processor_count=torch.get_num_threads(),
    )
