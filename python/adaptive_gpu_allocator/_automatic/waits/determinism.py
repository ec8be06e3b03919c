"""A run that asks to be reproducible must not depend on when a GPU comes free."""

import torch

from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from ..job.job import Job

_REASON = "it asks for deterministic results"


def install(patches: Patches, job: Job) -> None:
    for symbol in (internals.SET_DETERMINISTIC, internals.SET_CUDNN_DETERMINISTIC):
        symbol.wrap(patches, _set, job)
    flag = vars(type(torch.backends.cudnn))["deterministic"]
    patches.set(flag, "setter", internals.SET_CUDNN_DETERMINISTIC.get())


def _set(job: Job, original: Function, is_on: bool, **options: bool) -> None:
    original(is_on, **options)
    if is_on:
        job.stay(_REASON)
