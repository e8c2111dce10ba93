import pytest
import torch
from helpers import match_dict, random_clouds, scatter_padding, unpadded_matches
from torch.utils._python_dispatch import TorchDispatchMode

from malca import DualSoftmaxMatcher


def pair(n, m, width=16):
    (f, p), (g, q) = random_clouds((n, m), width)
    return f[None], g[None], p[None], q[None]


def test_confidence_follows_the_equations():
    matcher, (f, g, p, q) = DualSoftmaxMatcher(16), pair(7, 9)
    scores = matcher.project(f) @ matcher.project(g).mT / (16 * 0.1)
    torch.testing.assert_close(matcher.log_confidence(f, g, p, q).exp(), scores.softmax(1) * scores.softmax(2))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mutual": False, "threshold": 0.01},
        {"rotary": True},
        {"normalize": True, "overlap": True, "threshold": 1e-3},
    ],
)
def test_picking_in_blocks_equals_picking_from_the_matrix(options):
    matcher, arguments = DualSoftmaxMatcher(16, **options), pair(900, 800)
    confidence = matcher.log_confidence(*arguments)[0].exp()
    best = confidence == confidence.amax(0), confidence == confidence.amax(1, keepdim=True)
    picked = (best[0] & best[1] if matcher.mutual else best[0] | best[1]) & (confidence >= matcher.threshold)
    matches = matcher(*arguments)
    assert match_dict(matches) == pytest.approx(
        {(i, j): confidence[i, j].item() for i, j in picked.nonzero().tolist()}, rel=1e-3
    )
    assert (matches.scores.diff() <= 0).all()
    gradients = [
        torch.autograd.grad(total.sum(), list(matcher.parameters())) for total in (matches.scores, confidence[picked])
    ]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_picking_never_holds_the_matrix():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Largest() as largest:
        DualSoftmaxMatcher(16)(*pair(4000, 4000))
    assert 0 < largest.size < 4000**2 / 20


def test_the_number_of_matches_is_bounded_both_ways():
    assert DualSoftmaxMatcher(16, threshold=2, min_matches=5)(*pair(30, 30)).mask.sum() == 5
    assert DualSoftmaxMatcher(16, threshold=0, max_matches=4)(*pair(30, 30)).mask.sum() == 4


@pytest.mark.parametrize("rotary", [False, True])
def test_a_padded_batch_equals_its_pairs_alone(rotary):
    matcher = DualSoftmaxMatcher(64, rotary=rotary, overlap=True, threshold=0.01)
    sources, targets = random_clouds((50, 80, 0), 64), random_clouds((70, 9, 4), 64)
    (f, p, m), (g, q, n) = scatter_padding(sources, 90, torch.nan), scatter_padding(targets, 75, 1e6)
    matches, matrix = matcher(f, g, p, q, m, n), matcher.log_confidence(f, g, p, q, m, n)
    for item, ((f, p), (g, q)) in enumerate(zip(sources, targets, strict=True)):
        alone = f[None], g[None], p[None], q[None]
        assert unpadded_matches(matches, item, m, n) == pytest.approx(match_dict(matcher(*alone)), rel=1e-3)
        torch.testing.assert_close(
            matrix[item, m[item]][:, n[item]], matcher.log_confidence(*alone)[0], rtol=1e-4, atol=1e-4
        )
    assert (matches.indices[~matches.mask] == -1).all()
    matrix.exp().sum().backward()
    assert matcher.project.weight.grad.isfinite().all()
