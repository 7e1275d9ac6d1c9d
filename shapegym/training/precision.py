"""Matrix products in bfloat16, on processors where that is several times as fast as float32."""

import torch

_NATIVE = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def mixed_precision(enabled: bool = True) -> torch.autocast:
    """A context that applies to this thread only. On other processors it does nothing."""
    return torch.autocast("cpu", torch.bfloat16, enabled=enabled and _NATIVE)
