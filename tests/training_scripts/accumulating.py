"""Train a tiny Llama with the Trainer, which accumulates four batches in each step."""

import torch
import transformers

config = transformers.LlamaConfig(
    vocab_size=64, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
)
torch.manual_seed(0)
model = transformers.LlamaForCausalLM(config)
samples = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (64, 12))]
settings = transformers.TrainingArguments(
    "outputs", per_device_train_batch_size=2, gradient_accumulation_steps=4, use_cpu=True
)
transformers.Trainer(model=model, args=settings, train_dataset=samples).train()
