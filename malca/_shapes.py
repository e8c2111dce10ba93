"""Shape checks whose errors name the argument, what was expected and what arrived."""

import torch
from torch import Tensor


class Shapes:
    """Checks one call's tensors against patterns such as ``"B N 3"``. A letter keeps the size it first had."""

    def __init__(self, **sizes: int) -> None:
        self.sizes = sizes

    def check(self, name: str, tensor: Tensor, pattern: str) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a torch tensor, got {type(tensor).__name__}")
        axes = pattern.split()
        expected = [int(axis) if axis.isdigit() else self.sizes.get(axis, axis) for axis in axes]
        fits = tensor.ndim == len(axes) and all(
            isinstance(want, str) or want == got for want, got in zip(expected, tensor.shape, strict=True)
        )
        if not fits:
            raise ValueError(f"{name} must have shape ({', '.join(map(str, expected))}), got {tuple(tensor.shape)}")
        self.sizes.update(zip(axes, tensor.shape, strict=True))

    def mask(self, name: str, mask: Tensor | None, pattern: str) -> None:
        if mask is not None:
            self.check(name, mask, pattern)
            if mask.dtype != torch.bool:
                raise TypeError(f"{name} must be boolean, with True for a real point, got {mask.dtype}")

    def cloud(self, prefix: str, features: Tensor, points: Tensor, mask: Tensor | None, length: str = "N") -> None:
        self.check(f"{prefix}features", features, f"B {length} C")
        self.check(f"{prefix}points", points, f"B {length} 3")
        self.mask(f"{prefix}mask", mask, f"B {length}")

    def pair(
        self,
        source_features: Tensor,
        target_features: Tensor,
        source_points: Tensor,
        target_points: Tensor,
        source_mask: Tensor | None,
        target_mask: Tensor | None,
    ) -> None:
        self.cloud("source_", source_features, source_points, source_mask, "N")
        self.cloud("target_", target_features, target_points, target_mask, "M")
