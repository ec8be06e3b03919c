"""Lightning's Trainer, under the name that programs written for AGA use."""

import importlib.util
from typing import TYPE_CHECKING

__all__ = ["Trainer"]

# Lightning is published under two names. Its Trainer migrates under agarun as it is.
if TYPE_CHECKING or importlib.util.find_spec("lightning"):
    from lightning.pytorch import Trainer
else:
    from pytorch_lightning import Trainer
