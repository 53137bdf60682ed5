"""Note what each step learns: its data, loss, gradients and update."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import nn

from tunewatch.core.launch import Extent, Plan
from tunewatch.core.observation import NORM, UNSTORED, added_digests
from tunewatch.harness.watching.models import Models, entry_weights
from tunewatch.harness.watching.samples import (
    digest_of_rows,
    hashes_of_rows,
    inputs_of,
    spelling_of,
    training_samples,
    unpadded_digests,
)
from tunewatch.harness.watching.schedule import schedule_of, scheduler_of
from tunewatch.harness.watching.settings import Group, Settings
from tunewatch.harness.watching.sketches import Sketch, reported, sketches_of
from tunewatch.meters import sketch
from tunewatch.meters.shards import local_part

GradientOf = Callable[[torch.Tensor], torch.Tensor | None]

# A longer input row of integers is thinned to at most this many evenly spaced elements.
_MOST_INTEGERS = 1 << 20
# A longer input row of floats is thinned to at most this many.
_MOST_FLOATS = 1 << 7
# This many rows of a step's first call are hashed, so a trial of the modules can choose its rows.
_MOST_FIRST_ROWS = 256
# A run reports its samples in full until it has sent this many tokens, and then only as digests.
_MOST_REPORTED_TOKENS = 1 << 19
_GRAD_ATTRIBUTE = attrgetter("grad")


class Update(NamedTuple):
    """One update of the weights. `groups` has the form of torch's `optimizer.param_groups`."""

    optimizer: object
    groups: Sequence[Group]
    gradient_of: GradientOf = _GRAD_ATTRIBUTE
    scheduler: object = None

    @property
    def parameters(self) -> list[torch.Tensor]:
        return [parameter for group in self.groups for parameter in group["params"]]


@dataclass
class _Step:
    start: dict[int, Sketch] = field(default_factory=dict)
    # These are the parameters' own starting values, before they were replaced by common ones.
    drawn: dict[int, Sketch] = field(default_factory=dict)
    data: dict[str, list[torch.Tensor]] = field(default_factory=lambda: defaultdict(list))
    batches: list[dict[str, torch.Tensor]] = field(default_factory=list)
    shapes: dict[str, torch.Size] = field(default_factory=dict)
    tokens: int = 0
    losses: list[torch.Tensor] = field(default_factory=list)
    gradients: dict[int, Sketch] = field(default_factory=dict)
    update: dict[int, Sketch] = field(default_factory=dict)
    stale_gradient: torch.Tensor | None = None


class Learning:
    """What one process has learnt. Parameters are numbered in the order in which they are found.

    In fp16, `scale` is the factor by which the loss is multiplied before the backward pass.
    """

    def __init__(self, plan: Plan) -> None:
        self.models = Models()
        self.settings = Settings(self.models)
        self.devices: set[torch.device] = set()
        self.rounding_error = 0.0
        self.scale: torch.Tensor | float | None = None
        self._plan = plan
        self._numbers: dict[str, int] = {}
        self._by_id: dict[int, int] = {}
        # By id, the names of the parameters that belong to no model.
        self._standalone_names: dict[int, str] = {}
        self._described: list[dict[str, Any]] = []
        self._values: dict[int, Sketch] = {}
        # These gradients were seen since the last backward pass, and before any clipping.
        self._unclipped: dict[int, Sketch] = {}
        self._unscaled: set[int] = set()
        self._last_with_gradient: Callable[[], torch.Tensor | None] = lambda: None
        self._has_schedule = False
        self._reported_tokens = 0
        self._step = _Step()

    def meet(self, parameters: list[torch.Tensor]) -> None:
        """Note the starting values of the models that hold these parameters."""
        models = self.models.meet(parameters)
        named = self.models.names()
        named |= self._standalone_names
        standalone = [each for each in parameters if id(each) not in named]
        for parameter in standalone:
            self._standalone_names[id(parameter)] = f"parameter {len(self._standalone_names) + 1}"
        fresh = {}
        others = [(self._standalone_names[id(each)], each) for each in standalone]
        for name, tensor in [*self.models.parameters(), *others]:
            if name not in self._numbers:
                self._numbers[name] = len(self._numbers)
                fresh[self._numbers[name]] = tensor
                if name in self._plan.redrawn:
                    self._step.drawn |= sketches_of([(self._numbers[name], tensor)])
                    sketch.redraw(tensor, *self._plan.redrawn[name])
                self._described.append(sketch.describe(name, tensor))
                self.devices.add(tensor.device)
                error = sketch.rounding_error(tensor.dtype, tensor.is_cuda)
                self.rounding_error = max(self.rounding_error, error)
        self._step.start |= sketches_of(fresh.items())
        self.nudge(models, [each for each in standalone if each.is_floating_point()][:1])

    def nudge(self, models: Iterable[nn.Module], otherwise: Sequence[torch.Tensor] = ()) -> None:
        if self._plan.nudge:
            for weight in [w for model in models for w in entry_weights(model)] or otherwise:
                sketch.nudge(weight, self._plan.nudge)

    def note_inputs(
        self, model: nn.Module, arguments: Sequence[object], options: Mapping[str, object]
    ) -> None:
        """Keep a model's inputs. The copies from a GPU do not wait for it."""
        self.settings.note_model(model)
        self._step.batches.append({})
        # A tensor that needs a gradient is another module's result.
        for name, tensor in (e for e in inputs_of(arguments, options) if not e[1].requires_grad):
            plain = local_part(tensor)
            rows = plain.flatten(1) if plain.dim() > 1 else plain[:, None]
            most = _MOST_FLOATS if rows.is_floating_point() else _MOST_INTEGERS
            self._step.data[name].append(kept := _on_host(rows[:, :: rows.shape[1] // most + 1]))
            if kept.numel() == tensor.numel():
                self._step.batches[-1][name] = kept.view(tensor.shape)
            self._step.shapes.setdefault(name, tensor.shape)
            if name == "input_ids":
                self._step.tokens += plain.numel()

    def begin_backward(self) -> None:
        """Note the modules' modes and any stale gradient, at a step's first backward pass."""
        self.settings.note_modes()
        if (weight := self._last_with_gradient()) is not None and weight.grad is not None:
            values = local_part(weight.grad)
            if values.layout is torch.strided:
                self._step.stale_gradient = _on_host(values.any())

    def note_backward(self, roots: object) -> None:
        self._unclipped.clear()
        self._unscaled.clear()
        for root in roots if isinstance(roots, list | tuple) else [roots]:
            if isinstance(root, torch.Tensor) and root.numel() == 1:
                loss = local_part(root)
                self._step.losses.append(
                    _on_host(loss if self.scale is None else loss / self.scale)
                )

    def note_unscaled(self, update: Update) -> None:
        self._unscaled.update(map(id, update.parameters))

    def note_gradients(
        self, parameters: Iterable[torch.Tensor], gradient_of: GradientOf = _GRAD_ATTRIBUTE
    ) -> None:
        found = ((id(p), gradient_of(p)) for p in parameters if id(p) not in self._unclipped)
        seen = sketches_of((key, each) for key, each in found if each is not None)
        scale = 1.0 if self.scale is None else float(self.scale)
        self._unclipped |= {
            key: each.scaled_down(1 if key in self._unscaled else scale)
            for key, each in seen.items()
        }

    def before_update(self, update: Update, planned_steps: int | None) -> None:
        own = self._numbered(update)
        self._values |= sketches_of((n, p) for n, p in own.items() if n not in self._values)
        self.settings.note_groups(update.groups, self._by_id)
        if not self._has_schedule and (self._plan.extent == Extent.END or self._plan.nudge):
            self._has_schedule = True
            if scheduler := update.scheduler or scheduler_of(update.optimizer):
                self.settings.note(schedule=schedule_of(scheduler, planned_steps))
        self.settings.note(planned_steps=planned_steps)

    def take_gradients(self, update: Update) -> None:
        """Note the gradients that an optimizer is about to use, as they were before clipping.

        Only torch's clipping functions are known. A script that clips by hand is seen after that.
        """
        own = self._numbered(update)
        self.note_gradients(own.values(), update.gradient_of)
        for number, parameter in own.items():
            gradient = self._unclipped.pop(id(parameter), None)
            is_dropped = update.gradient_of is _GRAD_ATTRIBUTE and parameter.grad is None
            if gradient is not None and not is_dropped:
                self._step.gradients.setdefault(number, gradient)
                if gradient.row.any():
                    self._last_with_gradient = torch.utils.weak.TensorWeakRef(parameter)

    def after_update(self, update: Update) -> None:
        values = sketches_of(self._numbered(update).items())
        for number in values.keys() & self._values.keys():
            self._step.update[number] = values[number].since(self._values[number])
        self._values |= values

    def take_loss(self) -> float | str | None:
        """Return the sum of the losses since the last call. A NaN or infinite sum is a string."""
        losses, self._step.losses = self._step.losses, []
        loss = sum(float(part) for part in losses)
        return (loss if math.isfinite(loss) else str(loss)) if losses else None

    def finish_step(self) -> tuple[dict[str, Any], int]:
        """Return the step's part of the observation, and its number of tokens."""
        parts = [each for each in map(float, self._step.losses) if math.isfinite(each)]
        loss, step, described = self.take_loss(), self._step, self._described
        self._step, self._described, self._by_id = _Step(), [], {}
        for batch in step.batches:
            self.settings.note_labels(batch)
        resolved = self.settings.finish_step()
        if step.stale_gradient is not None and step.stale_gradient:
            resolved["has_stale_gradients"] = True
        norms = (each.row[NORM] for each in step.gradients.values())
        if self.scale is not None and not all(map(math.isfinite, norms)):
            step.gradients, resolved["is_skipped"] = {}, True
        samples = self._samples_in(step)
        return {
            "tensors": described,
            "start": reported(step.start),
            "data": {name: digest_of_rows(own) for name, own in step.data.items()},
            "samples": added_digests(samples["digests"]) if samples["digests"] else None,
            "loss": loss,
            "losses": parts,
            "gradients": reported(step.gradients),
            "update": reported(step.update),
            "resolved": resolved,
            UNSTORED: samples
            | {"unpadded": unpadded_digests(step.batches)}
            | {"shapes": step.shapes, "rows": _first_rows(step), "drawn": reported(step.drawn)},
        }, step.tokens

    def _samples_in(self, step: _Step) -> dict[str, Any]:
        samples = [each for batch in step.batches for each in training_samples(batch)]
        digests = [hashlib.sha256(repr(each).encode()).hexdigest()[:12] for each in samples]
        tokens = [token for each in samples for token in each["tokens"]]
        if self._reported_tokens > _MOST_REPORTED_TOKENS:
            return {"digests": digests, "samples": [], "spelling": {}}
        self._reported_tokens += len(tokens)
        spelling = spelling_of(tokens) if self._plan.spells_tokens else {}
        return {"digests": digests, "samples": samples, "spelling": spelling}

    def _numbered(self, update: Update) -> dict[int, torch.Tensor]:
        parameters = update.parameters
        if any(id(each) not in self._by_id for each in parameters):
            self.meet(parameters)
            names = self._standalone_names | self.models.names()
            self._by_id = {key: self._numbers[name] for key, name in names.items()}
        return {self._by_id[id(parameter)]: parameter for parameter in parameters}


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to("cpu", non_blocking=True, copy=True)


def _first_rows(step: _Step) -> dict[str, list[int]]:
    """Hash the first rows of each input in a step's first call."""
    first = {name: parts[0][:_MOST_FIRST_ROWS] for name, parts in step.data.items()}
    return {name: hashes_of_rows(rows).tolist() for name, rows in first.items()}
