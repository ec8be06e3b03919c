"""Notes the graphs before a move, and builds them again after it."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from ..._pytorch import internals
from ..._pytorch.moving import is_plain
from ..core import device_tags
from . import accumulators, hooks, proxies, retained, saved, sides, slots
from .formulas import Formula, Placement, in_own_backward
from .hooks import Gradients
from .pending import root_of
from .proxies import Slot

_CPU = torch.device("cpu")


@dataclasses.dataclass
class _Noted:
    """A node that is to get a proxy."""

    formula: Formula
    is_host: bool
    kinds: list[slots.Kind]
    tensors: list[Tensor] = dataclasses.field(default_factory=list)  # whose grad_fn it is
    owner: object = None

    def add(self, tensor: Tensor) -> None:
        """Also keeps a custom Function's node alive, which would die when no tensor uses it."""
        self.tensors.append(tensor)
        if isinstance(tensor.grad_fn, BackwardCFunction) and is_plain(tensor):
            self.owner = tensor.view_as(tensor).grad_fn
            if tensor.grad_fn is self.formula.node:
                self.formula.owner = self.owner


class Graphs:
    """The graphs behind some tensors. Use with torch functions and inference mode off."""

    def __init__(self, job: Placement, given: Iterable[Tensor] | None = None) -> None:
        """With `given`, the graphs end at those tensors, and at nodes that have a proxy."""
        self._job = job
        self._is_partial = given is not None
        self._tensors_at = {
            (each.grad_fn, each.output_nr): each for each in given or () if each.grad_fn
        }
        self._noted: dict[Any, _Noted] = {}
        self._accumulators: set[Any] = set()
        self._seen: set[int] = set()
        self.tensors: list[Tensor] = []  # all that were noted, and all that their graphs hold

    @property
    def has_custom_nodes(self) -> bool:
        return any(each.formula.is_custom for each in self._noted.values())

    # Before the move.

    def note(self, tensors: Iterable[Tensor]) -> None:
        # Activation checkpointing recomputes a block once for each backward().
        if saved.has_seen_hooks():
            in_own_backward(functools.partial(self._note, list(tensors)))
        else:
            self._note(list(tensors))

    def _note(self, pending: list[Tensor]) -> None:
        with torch.enable_grad():
            while pending:
                tensor = pending.pop()
                if id(tensor) not in self._seen:
                    self._seen.add(id(tensor))
                    self.tensors.append(tensor)
                    pending += self._note_tensor(tensor)

    def _note_tensor(self, tensor: Tensor) -> list[Tensor]:
        """Returns the other tensors that its base and its graph hold."""
        base = internals.base_of(tensor)
        found = [] if base is None else [base]
        root = root_of(tensor)
        if root is None:
            if not self._is_partial and (node := accumulators.accumulator_of(tensor)):
                self._accumulators.add(node)
        elif not self._is_boundary(root, tensor.output_nr):
            root.metadata[sides.IS_HOST] = sides.is_on_host(tensor)
            found += self._note_nodes(root, sides.is_on_host(tensor))
            self._noted[root].add(tensor)
        return found

    def _note_nodes(self, root: Any, is_host: bool) -> Iterator[Tensor]:
        pending = [(root, is_host)]
        while pending:
            node, is_host = pending.pop()
            if accumulators.is_accumulator(node):
                self._accumulators.add(node)
                yield node.variable
            elif node not in self._noted:
                formula = self._formula_of(node, is_host)
                self._noted[node] = _Noted(formula, is_host, slots.kinds_of(node))
                yield from formula.saved
                if not formula.failure:
                    inside = {
                        each for each, slot in _edges(node) if not self._is_boundary(each, slot)
                    }
                    pending += [
                        each for each in sides.inputs_of(node, is_host) if each[0] in inside
                    ]

    def _formula_of(self, node: Any, is_host: bool) -> Formula:
        if proxies.is_proxy(node):
            formula: Formula = node.formula
            if formula.saved and (failure := proxies.second_time(node)):
                formula.set_failed(failure)
            return formula
        is_on_gpu = bool(self._job.gpu) and not self._is_partial
        formula = Formula(node, was_on_gpu=is_on_gpu and not is_host)
        if is_on_gpu:
            sides.note_transfer(node)
        try:
            formula.saved = saved.expose(node)
        except saved.FreedError as error:
            if not formula.is_custom:  # a custom backward() fails only if it reads them
                formula.set_failed(str(error))
        return formula

    def _is_boundary(self, node: Any, slot: int) -> bool:
        if not self._is_partial or accumulators.is_accumulator(node):
            return False
        return (node, slot) in self._tensors_at or proxies.is_proxy(proxies.latest(node))

    # After the move.

    def rebuild(self) -> None:
        leaves = (node.variable for node in self._accumulators)
        with torch.enable_grad(), accumulators.unfrozen(leaves):
            for node in self._accumulators:
                accumulators.pass_on(node)
            for node in self._inputs_first():
                self._replace(node, self._noted[node])

    def _inputs_first(self) -> Iterator[Any]:
        """Inputs first, and otherwise oldest first, since backward() orders nodes by age."""
        pending = sorted(self._noted, key=lambda node: -internals.sequence_number_of(node))
        left = set(pending)
        while pending:
            node = pending[-1]
            if inputs := [each for each, _ in _edges(node) if each in left]:
                pending += inputs
            elif pending.pop() in left:
                left.remove(node)
                yield node

    def _replace(self, node: Any, noted: _Noted) -> None:
        device = _CPU if noted.is_host else self._job.gpu or _CPU
        placed = [(tensor.output_nr, tensor) for tensor in noted.tensors]
        shown = dict(placed)
        outputs = [
            shown[slot] if slot in shown else Slot(*kind, device).blank()
            for slot, kind in enumerate(noted.kinds)
        ]
        proxy = self._make_proxy(
            noted.formula, self._inputs_of(node, noted), outputs, noted.is_host
        )
        noted.formula.hooks.take_over(node)
        hooks.pass_on_tensor_hooks(node, outputs)
        for old in filter(None, (node, noted.formula.node)):
            proxies.note_successor(old, proxy)
        self._tensors_at.update({(node, slot): output for slot, output in enumerate(outputs)})
        # Two tensors share a slot if one was unpacked from a node.
        for slot, tensor in placed:
            if (first := shown[slot]) is not tensor:
                self._make_proxy(Formula(None, was_on_gpu=False), [first], [tensor], noted.is_host)

    def _make_proxy(
        self, formula: Formula, inputs: list[Tensor | None], outputs: list[Tensor], is_host: bool
    ) -> Any:
        targets = [None if each is None else _Target.of(each) for each in inputs]
        compute = functools.partial(_compute, self._job, targets)
        proxy = proxies.make(formula.name, inputs, outputs, compute)
        proxy.formula, proxy.metadata[sides.IS_HOST] = formula, is_host
        return proxy

    def _inputs_of(self, node: Any, noted: _Noted) -> list[Tensor | None]:
        if noted.formula.failure:  # its edges are of no use, but a proxy must have one
            return [torch.empty(0, device=_CPU, requires_grad=True)]
        return [self._tensor_at(each, slot) if each else None for each, slot in node.next_functions]

    def _tensor_at(self, node: Any, slot: int) -> Tensor:
        if accumulators.is_accumulator(node):
            leaf: Tensor = node.variable
            return leaf
        if (node, slot) in self._tensors_at:
            return self._tensors_at[node, slot]
        return proxies.outputs_of(proxies.latest(node))[slot]


def _edges(node: Any) -> list[tuple[Any, int]]:
    return [(target, slot) for target, slot in node.next_functions if target]


# In a later backward().


class _Target(NamedTuple):
    """Where an edge wants its gradient."""

    device: torch.device
    is_host: bool

    @staticmethod
    def of(tensor: Tensor) -> "_Target":
        noted: Any = tensor.grad_fn.metadata if tensor.grad_fn else {}
        return _Target(tensor.device, noted.get(sides.IS_HOST, sides.is_on_host(tensor)))

    def receive(self, gradient: Tensor) -> Tensor:
        gradient = gradient.to(self.device, copy=self.is_host and device_tags.has(gradient))
        if not self.is_host:
            device_tags.add(gradient)
        return gradient


def _compute(
    job: Placement, targets: list[_Target | None], proxy: Any, gradients: Gradients
) -> Gradients:
    formula: Formula = proxy.formula
    with internals.DisableTorchFunction():
        if formula.saved:
            proxies.outputs_of(proxy)  # which raises the second time
        retained.pass_on()
        if formula.wants_zeros:
            gradients = proxies.with_zeros(proxy, gradients)
        if not proxy.metadata[sides.IS_HOST]:
            device_tags.add(gradients)
    gradients = formula.hooks.run_before(gradients)
    results = formula.compute(job, gradients)
    with internals.DisableTorchFunction():
        results = tuple(
            target.receive(each) if target and each is not None else None
            for target, each in zip(targets, results, strict=True)
        )
        # For a second derivative: the results' own graph leads to old nodes, so rebuild it too.
        if torch.is_grad_enabled():
            graphs = Graphs(job, given=(each for each in gradients if each is not None))
            graphs.note(each for each in results if each is not None)
            graphs.rebuild()
    return formula.hooks.run_after(results, gradients)
