"""Note what each optimizer step learns: its data, loss, gradients and update."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from tunewatch.core.launch import Plan
from tunewatch.harness.watching.models import Models, entry_weights
from tunewatch.meters import sketch
from tunewatch.meters.sketch import Row

# Of a larger input, only this many evenly spaced elements are looked at.
_MOST_INTEGERS, _MOST_FLOATS = 1 << 20, 1 << 12
_SETTINGS = ("lr", "weight_decay", "betas", "momentum", "eps")


@dataclass
class _Step:
    start: dict[int, Row] = field(default_factory=dict)
    data: dict[str, list[torch.Tensor]] = field(default_factory=lambda: defaultdict(list))
    tokens: int = 0
    losses: list[torch.Tensor] = field(default_factory=list)
    gradients: dict[int, Row] = field(default_factory=dict)
    update: dict[int, Row] = field(default_factory=dict)
    settings: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))


class Learning:
    """The notes of one process. Parameters are known by numbers, in the order of meeting them."""

    def __init__(self, plan: Plan) -> None:
        self.models = Models()
        self.devices: set[torch.device] = set()
        self.rounding_error = 0.0
        self._plan = plan
        self._numbers: dict[str, int] = {}
        self._loose: dict[int, str] = {}
        self._described: list[dict[str, Any]] = []
        self._values: dict[int, Row] = {}
        # These gradients were seen since the last backward pass, and before any clipping.
        self._unclipped: dict[int, Row] = {}
        self._step = _Step()

    def meet(self, parameters: list[torch.Tensor]) -> None:
        """Note the starting values of the models that hold these parameters."""
        models = self.models.meet(parameters)
        named = self.models.names()
        named |= self._loose
        loose = [each for each in parameters if id(each) not in named]
        for parameter in loose:
            self._loose[id(parameter)] = f"parameter {len(self._loose) + 1}"
        fresh = {}
        for name, tensor in [*self.models.parameters(), *((self._loose[id(p)], p) for p in loose)]:
            if name not in self._numbers:
                self._numbers[name] = len(self._numbers)
                fresh[self._numbers[name]] = tensor
                if name in self._plan.redrawn:
                    sketch.redraw(tensor, *self._plan.redrawn[name])
                    # Whatever drew the old values has also left the generators in another state.
                    torch.manual_seed(0)
                self._described.append(sketch.describe(name, tensor))
                self.devices.add(tensor.device)
                error = sketch.rounding_error(tensor.dtype, tensor.is_cuda)
                self.rounding_error = max(self.rounding_error, error)
        self._step.start |= sketch.sketch_all(fresh)
        if self._plan.nudge:
            matrices = [each for each in loose if each.is_floating_point()][:1]
            for weight in [w for model in models for w in entry_weights(model)] or matrices:
                sketch.nudge(weight, self._plan.nudge)

    def note_inputs(self, arguments: tuple[object, ...], options: Mapping[str, object]) -> None:
        """Keep a model's inputs. The copies from a GPU do not wait for it."""
        named = [
            *((f"input {n + 1}", value) for n, value in enumerate(arguments)),
            *options.items(),
        ]
        for name, tensor in (found for pair in named for found in _tensors_in(*pair)):
            flat = sketch.local_part(tensor).reshape(-1)
            most = _MOST_FLOATS if flat.is_floating_point() else _MOST_INTEGERS
            self._step.data[name].append(_on_host(flat[:: len(flat) // most + 1]))
            if name == "input_ids":
                self._step.tokens += len(flat)

    def note_backward(self, roots: object) -> None:
        self._unclipped.clear()
        for root in roots if isinstance(roots, list | tuple) else [roots]:
            if isinstance(root, torch.Tensor) and root.numel() == 1:
                self._step.losses.append(_on_host(sketch.local_part(root)))

    def note_gradients(self, parameters: Iterable[torch.Tensor]) -> None:
        self._unclipped |= sketch.sketch_all(
            {
                id(parameter): parameter.grad
                for parameter in parameters
                if parameter.grad is not None and id(parameter) not in self._unclipped
            }
        )

    def before_update(self, optimizer: Optimizer) -> None:
        if len(own := self._numbered(optimizer)) < len(_parameters_of(optimizer)):
            self.meet(_parameters_of(optimizer))
            own = self._numbered(optimizer)
        self._values |= sketch.sketch_all({n: p for n, p in own.items() if n not in self._values})
        for group in (group for group in optimizer.param_groups if group["params"]):
            for name in (name for name in _SETTINGS if group.get(name) is not None):
                self._step.settings[name].add(_written(group[name]))

    def take_gradients(self, optimizer: Optimizer) -> None:
        """Note the gradients that an optimizer is about to use, as they were before clipping."""
        own = self._numbered(optimizer)
        self.note_gradients(own.values())
        for number, parameter in own.items():
            if parameter.grad is not None and id(parameter) in self._unclipped:
                self._step.gradients.setdefault(number, self._unclipped.pop(id(parameter)))

    def after_update(self, optimizer: Optimizer) -> None:
        values = sketch.sketch_all(self._numbered(optimizer))
        for number in values.keys() & self._values.keys():
            self._step.update[number] = sketch.difference(values[number], self._values[number])
        self._values |= values

    def finish_step(self) -> tuple[dict[str, Any], int]:
        """Return the step's part of the observation, and its number of tokens."""
        step, described = self._step, self._described
        self._step, self._described = _Step(), []
        loss = sum(float(part) for part in step.losses)
        return {
            "tensors": described,
            "start": sketch.packed(step.start),
            "data": {name: _digest(parts) for name, parts in step.data.items()},
            "loss": (loss if math.isfinite(loss) else str(loss)) if step.losses else None,
            "gradients": sketch.packed(step.gradients),
            "update": sketch.packed(step.update),
            "settings": {name: sorted(values) for name, values in step.settings.items()},
        }, step.tokens

    def _numbered(self, optimizer: Optimizer) -> dict[int, torch.Tensor]:
        names = self._loose | self.models.names()
        known = (each for each in _parameters_of(optimizer) if names.get(id(each)) in self._numbers)
        return {self._numbers[names[id(parameter)]]: parameter for parameter in known}


def has_parameters(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _tensors_in(name: str, value: object) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the tensors that are data. One that needs a gradient is another module's result."""
    if isinstance(value, torch.Tensor):
        is_plain = value.layout is torch.strided and not value.is_nested
        if is_plain and value.dim() and not value.requires_grad:
            yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _tensors_in(str(key), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(name, item)


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to("cpu", non_blocking=True, copy=True)


def _digest(parts: list[torch.Tensor]) -> str:
    """Hash a step's inputs. Neither their type nor their split into batches matters."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update((part.real if part.is_complex() else part).double().numpy().tobytes())
    return digest.hexdigest()[:12]


def _written(value: Any) -> str:
    parts = value if isinstance(value, list | tuple) else [value]
    return ", ".join(f"{float(part):.6g}" for part in parts if part is not None)
