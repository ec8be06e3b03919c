"""Reads and writes what training changes. Variables go by position, as names may differ."""

from typing import Any

import keras  # type: ignore[import-untyped]
import numpy as np

_SCALARS = (type(None), bool, int, float, str, bytes, np.number, np.bool_)


def variables_of(model: Any, optimizer: Any = None) -> list[Any]:
    """Includes the variables of seed generators, metrics, and optimizers that layers hold."""
    owners, variables = [optimizer], []
    if model is not None:
        variables += [*model.variables, *model.metrics_variables]
        owners += [held for layer in model._flatten_layers() for held in vars(layer).values()]
    for owner in owners:
        if isinstance(owner, keras.optimizers.Optimizer):
            variables += owner.variables
    return list({id(variable): variable for variable in variables}.values())


def read(variables: list[Any]) -> list[Any]:
    return [variable.numpy() for variable in variables]


def write(variables: list[Any], values: list[Any]) -> None:
    if [tuple(variable.shape) for variable in variables] != [np.shape(each) for each in values]:
        raise RuntimeError(
            "the model or its optimizer is not as it was before the restart; "
            "make and build them in the same way in every run"
        )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def read_attributes(owner: object) -> dict[str, Any]:
    """The attributes that are plain data, such as a callback's best loss so far."""
    attributes = getattr(owner, "__dict__", {})
    return {name: value for name, value in attributes.items() if _is_plain(value)}


def write_attributes(owner: object, attributes: dict[str, Any]) -> None:
    """Lists and dicts are filled in place, since the program may have other names for them."""
    for name, value in attributes.items():
        present = vars(owner).get(name)
        if isinstance(present, list) and isinstance(value, list):
            present[:] = value
        elif isinstance(present, dict) and isinstance(value, dict):
            present.clear()
            present.update(value)
        else:
            vars(owner)[name] = value


def _is_plain(value: object, depth: int = 8) -> bool:
    if type(value) in (list, tuple, set, dict):
        items: Any = value.items() if isinstance(value, dict) else value
        return depth > 0 and all(_is_plain(item, depth - 1) for item in items)
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    if keras.ops.is_tensor(value):
        return hasattr(value, "numpy") and not hasattr(value, "assign")
    # EarlyStopping negates its min_delta when it picks one of these, so they must go together.
    return isinstance(value, _SCALARS) or value is keras.ops.less or value is keras.ops.greater
