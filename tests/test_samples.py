"""A step's samples are the same, however a collator pads or packs them."""

import pytest
import torch
from forked_scripts import Script

from tunewatch.harness.watching.samples import samples_of, training_samples

SAMPLES = [[5, 6, 7], [8, 9], [4, 4, 4]]


def batch(ids, positions, unlabelled=-1):
    ids = torch.tensor(ids)
    labels = ids.masked_fill(ids == unlabelled, -100)
    return {"input_ids": ids, "position_ids": torch.tensor(positions), "labels": labels}


@pytest.mark.parametrize(
    ("ids", "positions"),
    [
        ([[5, 6, 7, 8, 9, 4, 4, 4]], [[0, 1, 2, 0, 1, 0, 1, 2]]),
        ([[5, 6, 7, 8, 9, 4, 4, 4, 1]], [[0, 1, 2, 0, 1, 0, 1, 2, 0]]),
        ([[5, 6, 7, 8, 9, 4, 4, 4, 1, 1, 1]], [[0, 1, 2, 0, 1, 0, 1, 2, 0, 1, 2]]),
        ([[5, 6, 7, 8, 9, 4, 4, 4, 1, 1, 1]], [[0, 1, 2, 0, 1, 0, 1, 2, 0, 0, 0]]),
        ([[5, 6, 7, 8, 9], [4, 4, 4, 1, 1]], [[0, 1, 2, 0, 1], [0, 1, 2, 0, 1]]),
    ],
)
def test_the_padding_after_packed_samples_is_no_sample(ids, positions):
    inputs = batch(ids, positions, unlabelled=1)
    assert [each["tokens"] for each in training_samples(inputs)] == SAMPLES
    assert len(samples_of([], inputs, None).keys) == len(SAMPLES)


@pytest.mark.parametrize("dtype", [torch.int64, torch.bfloat16])
def test_padding_that_is_trained_on_is_a_sample(dtype):
    inputs = batch([[5, 6, 7, 1, 1]], [[0, 1, 2, 0, 1]])
    inputs["labels"] = inputs["labels"].to(dtype)
    assert [each["tokens"] for each in training_samples(inputs)] == [[5, 6, 7], [1, 1]]


WITH_BERT = """
import transformers
transformers.set_seed(0)
sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=64, **sizes))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
rows = [torch.randint(3, 64, (length,)) for length in torch.randint(8, 24, (32,))]
for first in range(0, 32, C["batch"]):
    ids = nn.utils.rnn.pad_sequence(rows[first : first + C["batch"]], batch_first=True)
    more = dict(attention_mask=ids > 0, token_type_ids=(ids > C.get("second", 30)).long())
    (model(input_ids=ids, labels=ids[:, 0] % 2, **more).loss * C["batch"]).backward()
    if (first + C["batch"]) % 4 == 0:
        optimizer.step(), optimizer.zero_grad()
"""


@pytest.mark.outer
def test_an_input_for_every_token_is_compared_without_its_padding(tmp_path):
    script = Script(tmp_path, WITH_BERT)
    row = script.compare({"batch": 2}, batch=4).numerics
    assert (row.verdict, row.draws) == ("same", ["dropout"])
    row = script.compare({"batch": 2}, batch=4, second=40).numerics
    assert (row.verdict, row.what) == ("changed", "data")


WITH_TRL = """
import datasets, tokenizers, transformers, trl
transformers.set_seed(0)
sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes))
words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0, "end": 1}, "pad"))
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=words, pad_token="pad", eos_token="end"
)
rows = [torch.randint(64, (length,)).tolist() for length in torch.randint(8, 24, (32,))]
arguments = trl.SFTConfig(
    "out", num_train_epochs=1, per_device_train_batch_size=C["batch"], padding_free=True,
    gradient_accumulation_steps=4 // C["batch"], pad_to_multiple_of=16, max_length=None,
    bf16=False, use_cpu=True, report_to=[], save_strategy="no",
)
data = datasets.Dataset.from_dict({"input_ids": rows})
trl.SFTTrainer(model, arguments, train_dataset=data, processing_class=tokenizer).train()
"""


@pytest.mark.outer
def test_trls_padding_free_batches_may_be_split_anew(tmp_path):
    row = Script(tmp_path, WITH_TRL).compare({"batch": 2}, batch=4).numerics
    assert (row.verdict, row.level) == ("same", "rounding")
    assert "could not be judged" not in (row.reason or "")
