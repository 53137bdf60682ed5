"""Batched speculative decoding, against what the target model does by itself."""

import copy
import itertools
from collections import Counter

import pytest
import torch
from transformers import AutoConfig, TopPLogitsWarper

from tunewatch.workloads.models import random_model
from tunewatch_subjects.sampling import Sampling
from tunewatch_subjects.speculative import speculate

GREEDY = Sampling()


def model(vocab, seed, kind="llama", spread=0.15):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 16}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    tokens = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"])
    config = AutoConfig.for_model(
        kind, vocab_size=vocab, initializer_range=spread, **sizes, **heads, **tokens
    )
    return random_model(config, torch.float64, "cpu").eval()


def similar_to(target):
    draft = copy.deepcopy(target)
    for weight in draft.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    return draft


def generate(*arguments):
    rounds = list(speculate(*arguments))
    drafted, accepted = (torch.stack(each) for each in list(zip(*rounds, strict=True))[:2])
    return rounds[-1].tokens, drafted, accepted


@torch.no_grad()
def next_logits(target, prompt, generated, penalty):
    """Compute the distribution with no cache, applying the penalty one use at a time."""
    logits = target(torch.tensor([[*prompt, *generated]])).logits[0, -1]
    for token in generated:
        logits[token] -= penalty
    return logits


@pytest.mark.parametrize("kind", ["llama", "qwen2", "gemma"])
@pytest.mark.parametrize("gamma", [1, 4])
def test_greedy_output_is_the_targets_own_though_rows_accept_different_lengths(kind, gamma):
    target = model(50, 0, kind, spread=0.5 if kind == "gemma" else 0.15)
    prompts = torch.randint(50, (6, 5))
    tokens, _, accepted = generate(target, similar_to(target), prompts, 24, gamma, GREEDY)
    own = target.generate(
        prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=24, do_sample=False
    )
    assert tokens.tolist() == own[:, 5:].tolist()
    # Within one round, some rows keep every proposal while others keep none.
    assert any({0, gamma} <= set(each.tolist()) for each in accepted[1:4])


@pytest.mark.parametrize(("prompt", "new_tokens"), [(1, 1), (1, 2), (1, 3), (3, 4), (3, 13)])
def test_short_prompts_short_outputs_and_the_frequency_penalty(prompt, new_tokens):
    target, prompts = model(8, 0), torch.randint(8, (3, prompt))
    sampling = Sampling(frequency_penalty=0.7)
    tokens, _, _ = generate(target, similar_to(target), prompts, new_tokens, 3, sampling)
    for row, produced in zip(prompts.tolist(), tokens.tolist(), strict=True):
        wanted = []
        for _ in range(new_tokens):
            wanted.append(int(next_logits(target, row, wanted, 0.7).argmax()))
        assert produced == wanted


@pytest.mark.parametrize("sampling", [GREEDY, Sampling(0.8, 0.9, 0.3)])
def test_the_target_accepts_all_that_it_drafts_itself(sampling):
    """This shows that the draft's cache is right too, which the output alone would never show."""
    target = model(50, 0)
    _, drafted, accepted = generate(target, target, torch.randint(50, (4, 3)), 16, 4, sampling)
    assert accepted.tolist() == drafted.tolist() == [[0] * 4, [4] * 4, [4] * 4, [4] * 4]


def test_the_drafts_cache_survives_rejections():
    target = model(50, 0)
    draft, prompts = similar_to(target), torch.randint(50, (4, 3))
    tokens, _, accepted = generate(target, draft, prompts, 20, 3, GREEDY)
    for row, (prompt, produced) in enumerate(zip(prompts.tolist(), tokens.tolist(), strict=True)):
        agrees = [
            int(next_logits(draft, prompt, produced[:n], 0).argmax()) == produced[n]
            for n in range(20)
        ]
        place = 1
        for count in accepted[1:, row].tolist():
            if place < 16:
                assert count == len(list(itertools.takewhile(bool, agrees[place : place + 3])))
            place += count + 1


def exact_distribution(source, prompt, length, sampling):
    shares = {(): 1.0}
    for _ in range(length):
        longer = {}
        for start, share in shares.items():
            logits = next_logits(source, prompt, start, sampling.frequency_penalty)
            logits = TopPLogitsWarper(sampling.top_p)(None, logits[None] / sampling.temperature)
            longer |= {(*start, n): share * p for n, p in enumerate(logits[0].softmax(-1).tolist())}
        shares = {sequence: share for sequence, share in longer.items() if share}
    return shares


def chi_square_p(counts, shares):
    if counts.keys() - shares.keys():
        return 0.0
    expected = {sequence: share * counts.total() for sequence, share in shares.items()}
    cells = [(counts[sequence], each) for sequence, each in expected.items() if each >= 5]
    if rare := [sequence for sequence, each in expected.items() if each < 5]:
        cells.append((sum(counts[each] for each in rare), sum(expected[each] for each in rare)))
    statistic = sum((seen - wanted) ** 2 / wanted for seen, wanted in cells)
    return float(
        torch.special.gammaincc(torch.tensor((len(cells) - 1) / 2), torch.tensor(statistic / 2))
    )


@pytest.mark.parametrize("sampling", [Sampling(1.0), Sampling(0.7, 0.85, 0.6)])
def test_sampled_output_follows_the_targets_distribution(sampling):
    target, draft, prompt = model(4, 1), model(4, 2), [2, 0]
    torch.manual_seed(0)
    tokens, drafted, accepted = generate(
        target, draft, torch.tensor([prompt] * 12_000), 4, 2, sampling
    )
    counts = Counter(map(tuple, tokens.tolist()))
    assert set(accepted[1].tolist()) == {0, 1, 2}
    assert 0.1 < accepted.sum() / drafted.sum() < 0.9
    assert chi_square_p(counts, exact_distribution(target, prompt, 4, sampling)) > 0.001
    # The test has the power to tell a near miss.
    warmer = Sampling(1.15 * sampling.temperature, sampling.top_p, sampling.frequency_penalty)
    assert chi_square_p(counts, exact_distribution(target, prompt, 4, warmer)) < 1e-6
