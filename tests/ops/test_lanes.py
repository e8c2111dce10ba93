import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from malca.ops.lanes import flags, last, least, load, shift, store, total
from malca.ops.vectors import cross, direction, inner, read, write

seeds = st.integers(0, 1000)


@numba.njit
def use_lanes(values, out):
    a, b = load(values, 1), load(values, 9)
    store(out, 0, max(a * b - 2, 0.5 / (3 + b)))
    store(out, 8, shift(a, min(b, 0)))
    return total(a), least(b), last(a), flags(a < b)


@given(seeds)
def test_lanes_equal_numpy(seed):
    values, out = np.random.default_rng(seed).uniform(-2, 2, 17).astype("f4"), np.empty(16, "f4")
    a, b = values[1:9], values[9:]
    expected = a.sum(), b.min(), a[-1], np.packbits(a < b, bitorder="little")[0]
    np.testing.assert_allclose(use_lanes(values, out), expected, atol=1e-5)
    np.testing.assert_allclose(out, [*np.maximum(a * b - 2, 0.5 / (3 + b)), a[-1], *b[:7].clip(None, 0)], atol=1e-5)


@numba.njit
def use_vectors(table):
    a, b = read(table, 0, 0), read(table, 1, 2)
    write(table, 2, 1, direction(cross(a, b)))
    return inner(a, b)


@given(seeds)
def test_vectors_equal_numpy_and_touch_only_their_own_entries(seed):
    table = np.random.default_rng(seed).normal(size=(3, 5)).astype("f4")
    expected, normal = table.copy(), np.cross(table[0, :3], table[1, 2:])
    expected[2, 1:4] = normal / np.linalg.norm(normal)
    np.testing.assert_allclose(use_vectors(table), table[0, :3] @ table[1, 2:], atol=1e-5)
    np.testing.assert_allclose(table, expected, atol=1e-5)


def test_other_numba_code_keeps_its_operators():
    def mixed(values):
        return min(values), max(1, 5, 3), min(2.5, 1), (values * 2 < values + 2).sum(), max([4, 7]), "a" + "b"

    assert numba.njit(mixed)(np.arange(4.0)) == mixed(np.arange(4.0))
