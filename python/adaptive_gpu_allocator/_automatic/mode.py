"""Sees a thread's every call of PyTorch, and hands those that concern a device to a handler."""

import functools
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._pytorch.device import means_gpu
from .._pytorch.patching import Function
from .._pytorch.steering import Arguments, Keywords
from .core import mirrors, stacks
from .core.threads import Watch
from .draws import draw_calls, draws
from .job.job import Job
from .ops import gradients, handlers, stand_in, transfers


class Mode(Watch):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def after_move(self) -> None:
        self._job.after_move()

    def __torch_function__(
        self, func: Function, types: object, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        if is_dynamo_compiling():
            return self._trace(func, args, kwargs or {})
        self.calls += 1
        try:
            if self.halt:
                self.pause_for_move()
            if self.calls > 1 and stacks.is_in_dispatch():
                return func(*args, **(kwargs or {}))
            handler = _HANDLERS[func]
            if self._job.borrowed:
                return self._call_with_mirrors(handler, func, args, kwargs or {})
            if handler is None:
                if kwargs and "device" in kwargs:
                    handler = transfers.create
                elif self._job.stands_in:
                    return stand_in.compute(self._job, func, args, kwargs or {})
                else:
                    return func(*args, **kwargs) if kwargs else func(*args)
            if self._job.is_retired:
                return func(*args, **(kwargs or {}))
            return handler(self._job, func, args, kwargs or {})
        finally:
            self.calls -= 1

    def _call_with_mirrors(
        self, handler: handlers.Handler | None, func: Function, args: Arguments, kwargs: Keywords
    ) -> Any:
        operands = (*args, *kwargs.values())
        usual = transfers.create if "device" in kwargs else stand_in.compute
        mirrors.sync(operands)
        result = (handler or usual)(self._job, func, args, kwargs)
        mirrors.sync(operands)
        return result

    def _trace(self, func: Function, args: Arguments, kwargs: Keywords) -> Any:
        """torch.compile() traces this. By then the job is where it will stay."""
        device = self._job.gpu or "cpu"
        if func is Tensor.cuda:
            return args[0].to(device)
        if func is Tensor.to and len(args) > 1 and means_gpu(args[1]):
            args = (args[0], device, *args[2:])
        if means_gpu(kwargs.get("device")):
            kwargs = {**kwargs, "device": device}
        return func(*args, **kwargs)


class _Handlers(dict[Function, handlers.Handler | None]):
    def __missing__(self, func: Function) -> handlers.Handler | None:
        handler = gradients.choose(func) or handlers.choose(func)
        if draw_calls.may_draw(func):
            handler = functools.partial(draws.draw, handler or transfers.create)
        self[func] = handler
        return handler


_HANDLERS = _Handlers()
