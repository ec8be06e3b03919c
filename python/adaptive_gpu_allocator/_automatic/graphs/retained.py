"""Keeps retain_grad() working for a view whose node has been replaced.

PyTorch's hook stays on the old node, and a later write to the view fails unless the new node has
one. So a blank tensor in the view's slot retains the gradient, which is then passed on.
"""

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_IS_RECEIVER = "_aga_receiver"
_receivers = WeakIdKeyDictionary()  # by their views


def receive_for(view: Tensor, blank: Tensor) -> None:
    blank.retain_grad()
    setattr(blank, _IS_RECEIVER, True)
    _receivers[view] = blank


def is_receiver(tensor: Tensor) -> bool:
    return _IS_RECEIVER in vars(tensor)


def pass_on() -> None:
    """Call it with torch functions disabled."""
    for view, receiver in list(_receivers.items()):
        if (gradient := receiver.grad) is not None:
            view.grad = gradient if view.grad is None else view.grad + gradient
            receiver.grad = None
