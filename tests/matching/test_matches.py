import pytest
import torch

from malca import Matches

SOURCE, TARGET = torch.arange(8.0).view(2, 4, 1), torch.arange(12.0).view(2, 3, 2)


def test_gather_reads_each_pairs_own_rows():
    matches = Matches(torch.tensor([[[3, 0], [-1, -1]], [[0, 2], [1, 1]]]), torch.ones(2, 2))
    source, target = matches.gather(SOURCE, TARGET)
    assert source.tolist() == [[[3], [0]], [[4], [5]]]
    assert target.tolist() == [[[0, 1], [0, 0]], [[10, 11], [8, 9]]]


@pytest.mark.parametrize("rows", [[4, 0], [0, 3]])
def test_gather_refuses_a_row_out_of_range(rows):
    matches = Matches(torch.tensor([[rows], [[0, 0]]]), torch.ones(2, 1))
    with pytest.raises(ValueError, match=r"matches.indices must be below \(4, 3\)"):
        matches.gather(SOURCE, TARGET)


def test_gather_refuses_another_batch_size():
    with pytest.raises(ValueError, match=r"matches.indices must have shape \(2, K, 2\), got \(1, 1, 2\)"):
        Matches(torch.tensor([[[0, 0]]]), torch.ones(1, 1)).gather(SOURCE, TARGET)


def test_gather_from_empty_clouds_and_an_empty_batch():
    padding = Matches(torch.full((2, 1, 2), -1), torch.zeros(2, 1))
    assert padding.gather(SOURCE[:, :0], TARGET)[0].tolist() == [[[0]], [[0]]]
    assert Matches.stack([]).gather(SOURCE[:0], TARGET[:0])[1].shape == (0, 0, 2)
