"""How a project that builds on one stage can test it alone: pytest test_one_stage.py"""

import torch

from malca import LocalRematcher, Matches


def test_a_few_right_matches_grow_into_many():
    generator = torch.Generator().manual_seed(0)
    points, features = torch.rand(1, 400, 3, generator=generator), torch.randn(1, 400, 32, generator=generator)
    order = torch.randperm(400, generator=generator)
    seeds = Matches(torch.stack([order[:5], torch.arange(5)], -1)[None], torch.ones(1, 5))

    grown = LocalRematcher(tolerance=0.03)(features, features[:, order], points, points[:, order] + 2, seeds)

    source_rows, target_rows = grown.indices[grown.mask].unbind(-1)
    assert len(source_rows) > 300
    assert torch.equal(source_rows, order[target_rows])
