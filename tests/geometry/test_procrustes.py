import pytest
import roma
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import grad, hessian, jacfwd, jacrev, vmap

from malca import weighted_svd

OCTAHEDRON = torch.cat([torch.eye(3), -torch.eye(3)])


@given(st.lists(st.integers(1, 3), max_size=3), st.integers(6, 40), st.sampled_from([torch.float32, torch.float64]))
def test_equals_roma_on_values_and_gradients(leading, count, dtype):
    source = torch.randn(*leading, count, 3, dtype=dtype)
    target = source @ roma.random_rotmat(dtype=dtype) + 0.3 * torch.randn_like(source) + 2
    arguments = [x.requires_grad_() for x in (source, target, torch.rand(*leading, count, dtype=dtype) + 0.1)]
    results = []
    for rotation, translation in (weighted_svd(*arguments), roma.rigid_points_registration(*arguments)):
        results.append(
            (rotation, translation, torch.autograd.grad(rotation[..., 0, 1].sum() + translation.sum(), arguments))
        )
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_gradients_are_right_on_symmetric_input():
    points = OCTAHEDRON.double()
    arguments = [x.clone().requires_grad_() for x in (points, points, torch.ones(6).double())]
    assert torch.autograd.gradcheck(lambda *x: weighted_svd(*x).matrix, arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda *x: weighted_svd(*x).matrix, arguments, check_fwd_over_rev=True)


def by_plain_svd(source, target, weights):
    """Right to any order, as long as the singular values differ."""
    source, target = (x - (weights / weights.sum()) @ x for x in (source, target))
    u, _, vh = torch.linalg.svd((target.T * weights) @ source)
    return u @ vh


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "transform",
    [lambda f: f, grad, jacrev, jacfwd, hessian, lambda f: jacrev(jacrev(f))],
    ids=["value", "grad", "jacrev", "jacfwd", "hessian", "jacrev twice"],
)
def test_torch_func_gives_what_it_gives_for_a_plain_svd(transform, dtype):
    source = torch.randn(3, 9, 3, dtype=dtype) * torch.tensor([1, 2, 3])
    arguments = (
        source,
        source @ roma.random_rotmat(3, dtype=dtype) + 0.1 * torch.randn_like(source),
        source[..., 0].exp(),
    )
    ours, plain = transform(lambda *x: weighted_svd(*x).rotation[0, 1]), transform(lambda *x: by_plain_svd(*x)[0, 1])
    expected = torch.stack([plain(*problem) for problem in zip(*arguments, strict=True)])
    torch.testing.assert_close(ours(*(x[0] for x in arguments)), expected[0], atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(vmap(ours)(*arguments), expected, atol=1e-4, rtol=1e-3)


def test_vmap_returns_the_batched_fit_with_its_faults_flagged():
    source, target, weights = torch.randn(8, 4, 3), torch.randn(8, 3), torch.rand(4, 8)
    source[0, 1], weights[2, 0] = torch.nan, -1
    fit = vmap(weighted_svd, (1, None, 0))(source, target, weights)
    assert fit.valid.tolist() == [True, False, False, True]
    torch.testing.assert_close(fit.matrix[::3], weighted_svd(source.transpose(0, 1)[::3], target, weights[::3]).matrix)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_never_a_reflection(dtype):
    tetrahedron = torch.tensor([[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 3]], dtype=dtype)
    assert weighted_svd(tetrahedron, tetrahedron * torch.tensor([1, 1, -1])).rotation.det().item() == pytest.approx(1)
    flat, turns = torch.randn(50, 9, 3, dtype=dtype) * torch.tensor([1, 1, 0]), roma.random_rotmat(50, dtype=dtype)
    fit = weighted_svd(flat, flat @ turns.mT)
    torch.testing.assert_close(fit.rotation, turns)
    assert fit.valid.all()


@pytest.mark.parametrize("fault", ["no weight", "a line", "one point", "NaN"])
def test_a_degenerate_problem_is_finite_flagged_and_alone(fault):
    source, weights = torch.randn(2, 8, 3), torch.ones(2, 8)
    if fault == "no weight":
        weights[0] = 0
    else:
        source[0] = {
            "a line": torch.arange(8.0)[:, None] * torch.randn(3),
            "one point": torch.tensor([0.1, 7.7, 1.3]),
            "NaN": torch.nan,
        }[fault]
    fit = weighted_svd(source.requires_grad_(), source + 1, weights.requires_grad_())
    assert fit.valid.tolist() == [False, True]
    assert all(x.isfinite().all() for x in (fit.matrix, *torch.autograd.grad(fit.matrix.sum(), [source, weights])))
    torch.testing.assert_close(fit.rotation.det(), torch.ones(2))
    torch.testing.assert_close(fit.matrix[1], weighted_svd(source[1], source[1] + 1).matrix)


def test_padding_may_hold_anything():
    source, target, mask = torch.randn(9, 3), torch.randn(9, 3), torch.arange(9) % 3 > 0
    expected = weighted_svd(source[mask], target[mask]).matrix
    source[0], target[3] = torch.nan, torch.inf
    torch.testing.assert_close(weighted_svd(source, target, mask).matrix, expected)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_apply_inverse_and_matrix_agree_at_any_scale(scale):
    source = torch.randn(4, 10, 3) * scale
    target = source @ roma.random_rotmat(4) + scale
    fit = weighted_svd(source, target)
    assert fit.valid.all()
    torch.testing.assert_close(fit.apply(source) / scale, target / scale)
    torch.testing.assert_close(fit.inverse().apply(target) / scale, source / scale)
    torch.testing.assert_close(fit.matrix[:, :3, 3], fit.translation)


def test_half_precision_is_solved_in_float32():
    with torch.autocast("cpu"):
        fit = weighted_svd(OCTAHEDRON.bfloat16(), OCTAHEDRON.bfloat16() + 1)
    torch.testing.assert_close(fit.translation, torch.ones(3))


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"target must have shape \(..., 6, 3\), got \(5, 3\)"):
        weighted_svd(OCTAHEDRON, OCTAHEDRON[:5])
    with pytest.raises(ValueError, match="weights must not be negative"):
        weighted_svd(OCTAHEDRON, OCTAHEDRON, -torch.ones(6))
