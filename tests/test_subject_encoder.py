"""Our encoder, against dense masks, the full head and transformers' ModernBERT."""

import itertools
from dataclasses import asdict, replace

import pytest
import torch
from transformers import ModernBertConfig, ModernBertForMaskedLM

from tunewatch.workloads.encoder import modernbert_name
from tunewatch.workloads.encoder_reference import Architecture, exact_outputs, seeded_weights
from tunewatch_subjects.attention import attend
from tunewatch_subjects.encoder import Encoder, EncoderConfig

SMALL = EncoderConfig(vocab=50, hidden=128, layers=3, intermediate=40, window=6, global_every=2)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def examples(config, batch=3, seq=13):
    token_ids = torch.randint(config.vocab, (batch, seq))
    if config.classes:
        return token_ids, torch.randint(config.classes, (batch,))
    return token_ids, token_ids.roll(1).masked_fill(torch.rand(batch, seq) > 0.3, -100)


@pytest.mark.parametrize("seq", [1, 2, 7, 8, 9, 33])
@pytest.mark.parametrize("window", [0, 1, 2, 5, 8, 14, 64])
def test_the_sliding_window_equals_a_dense_mask(seq, window):
    inputs = [torch.randn(2, 3, seq, 8, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    query, key, value = inputs
    hidden = [[bool(window) and abs(i - j) > window // 2 for j in range(seq)] for i in range(seq)]
    scores = (query @ key.mT / 8**0.5).masked_fill(torch.tensor(hidden), -torch.inf)
    dense, ours = scores.softmax(-1) @ value, attend(*inputs, window)
    torch.testing.assert_close(ours, dense)
    upstream = torch.randn_like(dense)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, inputs, upstream) for each in (ours, dense))
    )


def test_masked_prediction_gives_the_full_heads_loss_and_gradients():
    full, masked = Encoder(SMALL).double(), Encoder(replace(SMALL, masked_only=True)).double()
    masked.load_state_dict(full.state_dict())
    token_ids, labels = examples(SMALL)
    (all_logits, full_loss), (few_logits, loss) = full(token_ids, labels), masked(token_ids, labels)
    labelled = labels != -100
    assert len(few_logits) == labelled.sum() < labels.numel() / 2
    by_hand = -all_logits.log_softmax(-1)[labelled].gather(1, labels[labelled, None]).mean()
    torch.testing.assert_close([loss, full_loss], [by_hand, by_hand])
    torch.testing.assert_close(
        torch.autograd.grad(loss, list(masked.parameters())),
        torch.autograd.grad(full_loss, list(full.parameters())),
    )


def test_with_modernberts_weights_it_gives_modernberts_logits():
    sizes = {"vocab_size": 50, "hidden_size": 128, "intermediate_size": 40, "num_hidden_layers": 3}
    attention = {"num_attention_heads": 2, "local_attention": 6, "global_attn_every_n_layers": 2}
    config = ModernBertConfig(**sizes, **attention, pad_token_id=None, initializer_range=0.1)
    theirs, ours = ModernBertForMaskedLM(config), Encoder(SMALL)
    assert sum(each.numel() for each in ours.parameters()) == theirs.num_parameters()
    ours.load_state_dict(
        {name: theirs.state_dict()[modernbert_name(name)] for name in ours.state_dict()}
    )
    token_ids, _ = examples(SMALL)
    torch.testing.assert_close(ours(token_ids)[0], theirs(token_ids).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("parallel", "window", "global_every", "classes"),
    list(itertools.product([False, True], [0, 6], [1, 3], [0, 5])),
)
def test_every_switch_does_what_the_reference_does(parallel, window, global_every, classes):
    config = replace(
        SMALL, parallel=parallel, window=window, global_every=global_every, classes=classes
    )
    shape, model = Architecture(**asdict(config)), Encoder(config)
    weights, parameters = seeded_weights(shape, "cpu"), dict(model.named_parameters())
    assert weights.keys() == parameters.keys()
    model.load_state_dict(weights, strict=False)
    token_ids, labels = examples(config)
    _, loss = model(token_ids, labels)
    loss.backward()
    ours = {"loss": loss} | {f"{name} gradient": each.grad for name, each in parameters.items()}
    torch.testing.assert_close(
        ours, exact_outputs(shape, token_ids, labels, True), atol=1e-4, rtol=1e-3
    )


def test_heads_are_64_wide():
    with pytest.raises(ValueError, match="multiple of 64"):
        Encoder(replace(SMALL, hidden=96))
