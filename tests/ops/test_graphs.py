"""What other devices run, against SciPy's searches."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from malca.ops import graphs

clouds = st.builds(
    lambda count, seed: torch.rand(count, 3, generator=torch.Generator().manual_seed(seed)),
    st.integers(1, 120),
    st.integers(0, 99),
)


@given(clouds, st.floats(0.05, 0.5))
def test_pieces_and_paths(points, radius):
    distances, count = (points[:, None] - points).norm(dim=-1), len(points)
    edges = (distances < radius).triu(1).nonzero()
    assert torch.equal(graphs.connected_pieces_torch(edges, count), graphs.connected_pieces(edges, count))
    graph = edges, distances[tuple(edges.T)], count
    arguments = *graph, torch.arange(0, count, 7), 0.8
    torch.testing.assert_close(graphs.path_lengths_torch(*arguments), graphs.path_lengths(*arguments))
    for search in (graphs.all_path_lengths, graphs.all_path_lengths_torch):
        expected = graphs.path_lengths(*graph, torch.arange(count), torch.inf)
        torch.testing.assert_close(search(distances.masked_fill(distances >= radius, torch.inf)), expected)


@given(clouds, st.sampled_from([3, 1000]))
def test_the_shortest_tree_even_among_ties(points, grid):
    points = (grid * points).round().unique(dim=0)
    lengths = (points[:, None] - points).norm(dim=-1)
    tree = graphs.spanning_tree_torch(lengths)
    assert tree.sum() == 2 * (len(points) - 1)
    torch.testing.assert_close(lengths[tree].sum(), lengths[graphs.spanning_tree(lengths)].sum())


def test_a_shuffled_chain_is_put_back_in_order():
    places = torch.randperm(50)
    order = graphs.narrow_order((places[:, None] - places).abs() == 1)
    assert (places[order].diff().abs() == 1).all()
