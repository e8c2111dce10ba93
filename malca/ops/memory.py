"""Sparing a pair's many temporary tensors their page faults."""

from functools import cache

import torch


@cache
def prime_allocator() -> None:
    """glibc maps a block afresh each time, until it has seen a larger one freed (up to 32 MB)."""
    torch.empty(30 << 20, dtype=torch.uint8, device="cpu")
