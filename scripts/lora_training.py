"""An ordinary LoRA fine-tune with the Trainer, for `script_check.py` to check.

It loads the folder `model`, and takes its choices from `choices.json`.
"""

import json
import statistics
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

IGNORED = -100
CHOICES = json.loads(Path("choices.json").read_text())


class FreezeAdapter(TrainerCallback):
    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if state.global_step + 1 == CHOICES.get("frozen_from"):
            given["model"].requires_grad_(False)


class TimeSteps(TrainerCallback):
    """Print a step's time as the script itself sees it."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_log(self, *_: Any, **__: Any) -> None:
        self.ends.append(time.perf_counter())

    def on_train_end(self, *_: Any, **__: Any) -> None:
        print("Seconds for a step:", statistics.median(b - a for a, b in pairwise(self.ends[:-1])))


def make_rows(vocabulary: int, length: int) -> list[dict[str, torch.Tensor]]:
    """Make samples whose prompts differ in length. Some tokens are common, as in real text."""
    generator, rows = torch.Generator().manual_seed(1), []
    for _ in range(512):
        ids = (torch.rand(length, generator=generator) ** 4 * vocabulary).long()
        labels = ids.clone()
        labels[: int(torch.randint(1, length * 7 // 8, (), generator=generator))] = IGNORED
        if CHOICES.get("mask_last_label"):
            labels[-1] = IGNORED
        rows.append({"input_ids": ids, "labels": labels})
    return rows[::-1] if CHOICES.get("reverse_data") else rows


def main() -> None:
    on_gpu = torch.cuda.is_available()
    loading = {"attn_implementation": CHOICES.get("attention", "sdpa")}
    base: Any = AutoModelForCausalLM.from_pretrained("model", **loading)
    base.config.use_cache = False
    base.enable_input_require_grads()
    set_seed(0)
    adapter = LoraConfig(
        r=16,
        lora_alpha=CHOICES.get("alpha", 32),
        target_modules="all-linear",
        task_type="CAUSAL_LM",
    )
    arguments = TrainingArguments(
        "outputs",
        max_steps=CHOICES.get("steps", 1000),
        per_device_train_batch_size=CHOICES["batch"],
        gradient_accumulation_steps=CHOICES["accumulation"],
        learning_rate=CHOICES.get("learning_rate", 2e-4),
        gradient_checkpointing=CHOICES.get("checkpointing", False),
        use_liger_kernel=CHOICES.get("liger", False),
        bf16=base.dtype is torch.bfloat16,
        use_cpu=not on_gpu,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
    )
    trainer = Trainer(
        model=get_peft_model(base, adapter),
        args=arguments,
        train_dataset=make_rows(base.config.vocab_size, CHOICES["length"]),
        callbacks=[FreezeAdapter(), TimeSteps()],
    )
    if CHOICES.get("mean_of_means"):
        trainer.model_accepts_loss_kwargs = False
    trainer.train()


if __name__ == "__main__":
    main()
