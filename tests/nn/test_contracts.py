"""What docs/blocks.md promises of every block, tested on all seven alike."""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import pytest
import torch
from helpers import scatter_padding

import malca

WIDTH, COUNT = 24, 50


class Pair(NamedTuple):
    source_features: torch.Tensor
    target_features: torch.Tensor
    source_points: torch.Tensor
    target_points: torch.Tensor
    source_mask: torch.Tensor | None = None
    target_mask: torch.Tensor | None = None

    def map(self, function):
        return Pair(*map(function, self[:4]), *self[4:])

    def real(self):
        """Both masks."""
        return [
            torch.ones_like(points[..., 0], dtype=torch.bool) if mask is None else mask
            for points, mask in zip(self[2:4], self[4:], strict=True)
        ]


def problem(batch=2, count=COUNT):
    """Row i matches row i. Half precision holds every value exactly."""
    features, points = torch.randn(batch, count, WIDTH), torch.rand(batch, count, 3)
    moved = points.roll(1, -1) + 1 + 0.01 * torch.randn_like(points)
    return Pair(features, features + 0.2 * torch.randn_like(features), points, moved).map(
        lambda x: ((x * 32).round() / 32).float()
    )


# Each of these runs a block, and gives one tensor for each pair that does not depend on where the padding was.


def unpadded(values, mask):
    return [rows[real] for rows, real in zip(values, mask, strict=True)]


def unpadded_matrices(matrices, pair):
    return [matrix[rows][:, columns] for matrix, rows, columns in zip(matrices, *pair.real(), strict=True)]


def score_matrices(matches, pair):
    matrices = matches.scores.new_zeros(*pair.source_points.shape[:2], pair.target_points.shape[1])
    matrices[(matches.mask.nonzero()[:, 0], *matches.indices[matches.mask].T)] = matches.scores[matches.mask]
    return unpadded_matrices(matrices, pair)


def serialize(block, pair, real):
    return unpadded(block(pair.source_points, mask=pair.source_mask).inverse, real.real()[0])


def encode(block, pair, real):
    return unpadded(block(*pair[::2]), real.real()[0])


def interact(block, pair, real):
    return unpadded(torch.cat(block(*pair), 1), torch.cat(real.real(), 1))


def match(block, pair, real):
    return score_matrices(block(*pair), real)


def fuse(block, pair, real):
    return unpadded_matrices(block(*pair[:2], 3, *pair[4:]), real)


def rematch(block, pair, real):
    source, target = real.real()
    count = 2 if source.any() and target.any() else 0
    firsts = [torch.cat([s.nonzero()[:count], t.nonzero()[:count]], 1) for s, t in zip(source, target, strict=True)]
    given = malca.Matches.stack([(rows, torch.ones(len(rows))) for rows in firsts])
    return score_matrices(block(*pair[:4], given, *pair[4:]), real)


def fit(block, pair, real):
    """Its rows come in pairs, and a row that is not finite needs a weight of 0."""
    weights = None if real.source_mask is None else real.source_mask & real.target_mask
    return list(block(pair.source_points, pair.target_points, weights).matrix)


class Block(NamedTuple):
    function: Callable
    adapter: Callable

    def __call__(self, pair, real=None):
        """``real`` has the masks of the rows to return."""
        function = self.function
        if isinstance(function, torch.nn.Module):
            function = deepcopy(function).to(pair.source_features)
        return self.adapter(function, pair, pair if real is None else real)


BLOCKS = {
    "morton_serialize": (lambda: malca.morton_serialize, serialize),
    "BiMambaEncoder": (lambda: malca.BiMambaEncoder(WIDTH, second_scan="tokens"), encode),
    "MCALayer": (lambda: malca.MCALayer(WIDTH), interact),
    "MCALayer with rotary self-attention": (lambda: malca.MCALayer(WIDTH, mixer="attention", rotary=True), interact),
    "DualSoftmaxMatcher": (lambda: malca.DualSoftmaxMatcher(WIDTH, normalize=True, overlap=True), match),
    "fused_neighbor_matching": (lambda: malca.fused_neighbor_matching, fuse),
    "LocalRematcher": (lambda: malca.LocalRematcher(0.08, neighbors=(20, 8)), rematch),
    "weighted_svd": (lambda: malca.weighted_svd, fit),
}


@pytest.fixture(params=BLOCKS)
def block(request):
    build, adapter = BLOCKS[request.param]
    return Block(build(), adapter)


def assert_same(found, expected, tolerance=1e-4):
    assert all(result.count_nonzero() >= 9 for result in expected)
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance, check_dtype=False, check_device=False)


def test_float64(block):
    pair = problem()
    found = block(pair.map(torch.Tensor.double))
    assert_same(found, block(pair))
    assert found[0].dtype in (torch.float64, torch.long, torch.bool)


def test_float64_points_far_from_the_origin_beside_float32_features(block):
    pair = problem()
    far = pair._replace(
        source_points=pair.source_points.double() + 5e6, target_points=pair.target_points.double() + 5e6
    )
    part = (slice(3), slice(3)) if block.adapter is fit else ...
    assert_same(*([result[part] for result in block(each)] for each in (far, pair)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_default_dtype_of_float64_changes_nothing(block, dtype):
    pair = problem().map(lambda x: x.to(dtype))
    expected = block(pair)
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(block(pair), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 0.01), (torch.bfloat16, 0.05)])
def test_half_precision(block, dtype, tolerance):
    pair = problem()
    expected = block(pair)
    assert_same(block(pair.map(lambda x: x.to(dtype))), expected, tolerance)
    with torch.autocast("cpu", dtype):
        assert_same(block(pair), expected, tolerance)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("part", Pair._fields[:4])
def test_a_row_that_is_not_finite_does_not_touch_the_others(block, part, value):
    side, kind = part.split("_")
    kind = {serialize: "points", fuse: "features"}.get(block.adapter, kind)  # all that these two take
    pair = problem()
    without = Pair(*pair.map(torch.clone)[:4], *pair.real())
    getattr(without, f"{side}_mask")[0, 7] = False
    getattr(pair, f"{side}_{kind}")[0, 7, 1] = value
    assert_same(block(pair, without), block(without))


@pytest.mark.parametrize("build", [BLOCKS[name] for name in ("BiMambaEncoder", "MCALayer")])
def test_a_nan_feature_stays_nan(build):
    pair = problem(1)
    pair.source_features[0, 7, 1] = torch.nan
    assert Block(build[0](), build[1])(pair)[0].isnan().any(1).nonzero().tolist() == [[7]]


def test_an_empty_batch(block):
    assert block(problem(0)) == []


@pytest.mark.parametrize("how", ["no rows", "no source rows", "no target rows", "all padding"])
def test_empty_clouds(block, how):
    pair, nothing = problem(), torch.zeros(2, COUNT, dtype=torch.bool)
    if how == "all padding":
        pair = pair._replace(source_mask=nothing, target_mask=nothing)
    else:
        side = "" if how == "no rows" or block.adapter is fit else how.split()[1]
        pair = pair._replace(**{name: getattr(pair, name)[:, :0] for name in Pair._fields[:4] if name.startswith(side)})
    first, second = block(pair)
    assert first.isfinite().all()
    assert first.shape == second.shape
    if block.adapter is fit:
        assert torch.equal(first, torch.eye(4))
    elif how in ("no rows", "all padding"):
        assert not first.numel()


@pytest.mark.parametrize("filler", [torch.nan, 1e6])
def test_a_ragged_batch_equals_its_pairs_alone(block, filler):
    alone = [problem(1, count) for count in (COUNT, 30, 41)]
    *padded, mask = scatter_padding([[x[0] for x in pair[:4]] for pair in alone], 60, filler)
    assert_same(block(Pair(*padded, mask, mask)), [block(pair)[0] for pair in alone])


@pytest.mark.parametrize(
    "restride",
    [lambda x: x.permute(2, 1, 0).contiguous().permute(2, 1, 0), lambda x: x.repeat_interleave(2, 1)[:, ::2]],
    ids=["transposed", "strided"],
)
def test_non_contiguous_input_is_read_and_left_unchanged(block, restride):
    pair = problem()
    strided = pair.map(restride)
    assert not strided.source_points.is_contiguous()
    assert_same(block(strided), block(pair))
    torch.testing.assert_close(strided, pair)


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_result(block):
    pair = problem()
    assert_same(block(pair.map(torch.Tensor.cuda)), block(pair), 1e-2)
