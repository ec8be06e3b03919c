"""Checks a job's options where the user wrote them, since agarun sees them only on a worker."""

import numbers
import re

from .._variables import parse_request

_SMALLEST_FRACTION = 1e-6
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([KMGT]i?)?B?\s*", re.IGNORECASE | re.ASCII)

Options = dict[str, str]


def agarun_options(gpus: object, mem: object, device: object) -> Options:
    options = {"--gpus": _gpus(gpus), "--device": parse_request(device)}
    if mem is None:
        return options
    if gpus == "auto":
        del options["--gpus"]
    elif float(options["--gpus"]) > 1:
        raise ValueError("mem is a share of one GPU; ask for it or for several GPUs, not both")
    return {**options, "--mem": _mem(mem)}


def _gpus(gpus: object) -> str:
    if gpus == "auto":
        return "auto"
    message = f'gpus is {gpus!r}; use "auto", a fraction such as 0.25, or a whole number'
    if isinstance(gpus, bool) or not isinstance(gpus, (numbers.Real, str)):
        raise TypeError(message)
    if gpus == 0:
        raise ValueError('gpus is 0; for no GPU, use device="cpu"')
    count = 0 if isinstance(gpus, str) else float(gpus)
    if not (_SMALLEST_FRACTION <= count < 1 or (count >= 1 and count % 1 == 0)):
        raise ValueError(message)
    # Rounded down, so that six sixths fit on one GPU.
    return f"{count:.9f}"[:-3].rstrip("0").rstrip(".")


def _mem(mem: object) -> str:
    message = f'mem is {mem!r}; use a number of bytes, or a size such as "10G"'
    if isinstance(mem, bool) or not isinstance(mem, (numbers.Real, str)):
        raise TypeError(message)
    text = mem if isinstance(mem, str) else f"{float(mem):.0f}"
    if not (size := _SIZE.fullmatch(text)) or not float(size[1]):
        raise ValueError(message)
    return text
