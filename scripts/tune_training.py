"""Three ordinary fine-tunes, for `tune_check.py`: LoRA, QLoRA with TRL, and all weights.

It loads the folder `model`. `choices.json` has its `kind`, and settings that are changed by hand.
"""

import json
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, get_peft_model

CHOICES = json.loads(Path("choices.json").read_text())
KIND, BY_HAND = CHOICES["kind"], CHOICES.get("by_hand", {})


class TimeSteps(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        torch.manual_seed(CHOICES.get("dropout_seed", 0))

    def on_log(self, *_: Any, **__: Any) -> None:
        self.ends.append(time.perf_counter())


def make_rows(vocabulary: int, longest: int) -> list[dict[str, list[int]]]:
    """Make samples of half the `longest` length or more. Some tokens are common, as in text."""
    generator = torch.Generator().manual_seed(1)
    lengths = torch.randint(longest // 2, longest + 1, (2000,), generator=generator).tolist()
    rows = ((torch.rand(n, generator=generator) ** 4 * vocabulary).long().tolist() for n in lengths)
    return [{"input_ids": ids, "labels": ids} for ids in rows]


def pad(rows: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
    ids = [torch.tensor(row["input_ids"]) for row in rows]
    labels = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True, padding_value=-100)
    return {"input_ids": labels.clamp(0), "labels": labels, "attention_mask": labels.ge(0).long()}


def main() -> None:
    loading: dict[str, Any] = {"attn_implementation": BY_HAND.pop("attn_implementation", "sdpa")}
    if KIND == "full":
        # Every script needs some dropout, as two of its seeds are the yardstick for the losses.
        loading["attention_dropout"] = 0.05
    if KIND == "qlora":
        loading["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
        )
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        "model", use_cache=False, **loading
    )
    rows, clock = make_rows(model.config.vocab_size, CHOICES["length"]), TimeSteps()
    transformers.set_seed(0)
    adapter = LoraConfig(
        r=16, lora_dropout=0.05, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    settings = {
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 4,
        "gradient_checkpointing": True,
        "max_steps": CHOICES.get("steps", 1000),
        "learning_rate": 2e-5 if KIND == "full" else 2e-4,
        "bf16": model.dtype is torch.bfloat16,
        "use_cpu": not torch.cuda.is_available(),
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": [],
    } | BY_HAND
    if KIND == "qlora":
        import datasets
        import tokenizers
        import trl

        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0, "end": 1}, "pad"))
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=words, pad_token="pad", eos_token="end"
        )
        data, arguments = datasets.Dataset.from_list(rows), trl.SFTConfig("outputs", **settings)
        trainer = trl.SFTTrainer(
            model, arguments, train_dataset=data, processing_class=tokenizer, peft_config=adapter
        )
    else:
        is_flat = settings.pop("padding_free", False)
        collator = transformers.DataCollatorWithFlattening() if is_flat else pad
        model = get_peft_model(model, adapter) if KIND == "lora" else model
        arguments = transformers.TrainingArguments("outputs", **settings)
        trainer = transformers.Trainer(model, arguments, collator, rows)
    trainer.add_callback(clock)
    trainer.train()
    trainer.save_model()
    losses = [each["loss"] for each in trainer.state.log_history if "loss" in each]
    seconds = (clock.ends[-2] - clock.ends[0]) / (len(clock.ends) - 2)
    Path("result.json").write_text(json.dumps({"seconds": seconds, "losses": losses}))


if __name__ == "__main__":
    main()
