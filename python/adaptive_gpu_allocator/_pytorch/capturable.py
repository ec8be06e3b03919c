"""Lets an optimizer with capturable=True step on the CPU, which PyTorch refuses.

The setting is off only during such a step, so that checkpoints keep it.
"""

import weakref
from typing import Any

from torch.optim import Optimizer

# Only with `capturable` does `foreach` take a tensor for a learning rate.
_ON_CPU = {"capturable": False, "foreach": False}

_suspended: weakref.WeakKeyDictionary[Optimizer, list[tuple[dict[str, Any], dict[str, Any]]]]
_suspended = weakref.WeakKeyDictionary()


def allow_on_cpu(optimizer: Optimizer) -> None:
    capturable = any(group.get("capturable") for group in optimizer.param_groups)
    if capturable and optimizer not in _suspended:
        _suspended[optimizer] = []
        optimizer.register_step_pre_hook(_suspend)
        optimizer.register_step_post_hook(_restore)


def _suspend(optimizer: Optimizer, *_: object) -> None:
    _restore(optimizer)  # the last step may have raised
    for group in optimizer.param_groups:
        if group.get("capturable") and any(parameter.is_cpu for parameter in group["params"]):
            settings = {key: group[key] for key in _ON_CPU if key in group}
            _suspended[optimizer].append((group, settings))
            group.update({key: _ON_CPU[key] for key in settings})


def _restore(optimizer: Optimizer, *_: object) -> None:
    while _suspended[optimizer]:
        group, settings = _suspended[optimizer].pop()
        group.update(settings)
