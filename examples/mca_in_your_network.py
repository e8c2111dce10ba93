"""MCALayer in the place of the self- and cross-attention layers of a small registration network."""

import torch
from torch import Tensor, nn

from malca import DualSoftmaxMatcher, MCALayer, weighted_svd


class SmallRegistrar(nn.Module):
    def __init__(self, dim: int = 48) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(3, dim), nn.ReLU(), nn.Linear(dim, dim))
        self.layers = nn.ModuleList(MCALayer(dim) for _ in range(2))
        self.matcher = DualSoftmaxMatcher(dim, normalize=True)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        features = [self.embed(cloud - cloud.mean(1, keepdim=True)) for cloud in (source, target)]
        for layer in self.layers:
            features = layer(*features, source, target)
        return self.matcher.log_confidence(*features, source, target)


torch.manual_seed(0)
model, losses = SmallRegistrar(), []
optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
for _ in range(40):
    source = torch.rand(4, 64, 3)
    target = source + torch.randn(4, 1, 3) + 0.01 * torch.randn(4, 64, 3)  # row i matches row i
    log_confidence = model(source, target)
    loss = -log_confidence.diagonal(dim1=1, dim2=2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

fit = weighted_svd(source, log_confidence.softmax(2) @ target)
print(f"loss {losses[0]:.2f} -> {losses[-1]:.2f}, error {(fit.apply(source) - target).norm(dim=-1).mean():.3f}")
assert losses[-1] < losses[0] / 2
