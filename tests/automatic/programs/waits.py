"""Lets one process on the stand-in try many calls that would wait for a GPU."""

from adaptive_gpu_allocator._automatic import activation


class Waits(BaseException):
    """Raised in place of the wait."""


def raise_instead_of_waiting():
    def refuse(reason, *args, **kwargs):
        raise Waits(reason)

    if installation := activation.installation:
        installation.job.demand = installation.job.stay = refuse
