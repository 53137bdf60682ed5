"""Replace dropout by a constant factor, as masks differ between kernels and splits of a batch.

The factor is the share that dropout would keep, so a change of the rate still shows.
"""

from typing import Any

from tunewatch.harness.watching.patches import Function, wrap_on_import


def replace_dropout() -> None:
    wrap_on_import("torch.nn.functional:dropout", lambda _: _scaled)
    wrap_on_import("torch.nn.functional:scaled_dot_product_attention", _scaling_attention)


def _scaled(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    if not (training and p):
        return input
    return input.mul_(1 - p) if inplace else input * (1 - p)


def _scaling_attention(attend: Function) -> Function:
    def scaled(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        *more: Any,
        **options: Any,
    ) -> Any:
        return _scaled(attend(query, key, value, attn_mask, 0.0, *more, **options), dropout_p)

    return scaled
