from typing import Annotated, Literal, get_args

import tunewatch
from tunewatch import Size, Step, Within

Provider = Literal[
    "huggingface", "huggingface-static", "assisted", "speculative", "vllm", "vllm-speculative"
]

_SMOLLM = {
    "provider": get_args(Provider),
    "model": ["HuggingFaceTB/SmolLM2-360M"],
    "draft": ["HuggingFaceTB/SmolLM2-135M"],
    "pretrained": [False],
    "dtype": ["bf16"],
    "gamma": [4],
    "prompt": [128],
    "new_tokens": [8],
    "samples": [1],
    "batch": [1],
    "temperature": [1.0],
    "top_p": [0.9],
    "frequency_penalty": [0.0],
}
_TINY = {"model": ["small-llama"], "draft": ["tiny-llama"], "dtype": ["fp32"], "prompt": [8]}


class Generate(tunewatch.Benchmark):
    """Generate `samples` continuations of a prompt, `batch` at a time, of `new_tokens` each."""

    version = "1"
    tiers = {
        "smoke": _SMOLLM
        | _TINY
        | {"new_tokens": [6], "samples": [2], "batch": [1, 2], "frequency_penalty": [0.5]},
        # The static cache compiles the whole model, which is too slow for this tier.
        "standard": _SMOLLM
        | {"provider": [each for each in get_args(Provider) if each != "huggingface-static"]},
        "full": _SMOLLM
        | {"new_tokens": [64], "samples": [4], "batch": [1, 4], "temperature": [0.0, 1.0]},
    }
    timeout = 1800

    track_time_to_first_token = tunewatch.track_timing(
        "time_to_first_token", "from the request until each row of a batch has a token"
    )
    track_time_per_later_token = tunewatch.track_timing(
        "time_per_later_token", "the rest of a batch's time, for each further token of a row"
    )

    def build(
        self,
        provider: Provider,
        model: str,
        draft: str,
        pretrained: bool,
        dtype: Literal["fp32", "fp16", "bf16"],
        gamma: Size,
        prompt: Size | str,
        new_tokens: Size,
        samples: Size,
        batch: Size,
        temperature: Annotated[float, Within(least=0)],
        top_p: Annotated[float, Within(above=0, most=1)],
        frequency_penalty: Annotated[float, Within(least=-2, most=2)],
    ) -> Step:
        from tunewatch.workloads.engines import Sampling
        from tunewatch.workloads.generation import Models, Request, generation_step

        sampling = Sampling(temperature, top_p, frequency_penalty)
        request = Request(prompt, new_tokens, samples, batch, sampling)
        models = Models(model, draft, pretrained, dtype)
        return generation_step(provider, models, gamma, request, self.device)
