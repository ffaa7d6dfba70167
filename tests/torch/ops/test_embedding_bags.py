import pytest
import torch
import torch.nn.functional as F
from harness import check, whole_numbers, with_gradients


@pytest.mark.parametrize("index_type", [torch.int64, torch.int32])
@pytest.mark.parametrize("padding_idx", [None, 3])
@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("offsets", [[0], [0, 0, 5, 5, 6, 40, 57, 57], list(range(57))])
def test_the_gradient_is_generated(offsets, mode, padding_idx, index_type):
    def bags(weight, indices, offsets):
        return F.embedding_bag(indices, weight, offsets, mode=mode, padding_idx=padding_idx)

    indices, offsets = torch.randint(0, 11, (57,)), torch.tensor(offsets)
    weight = whole_numbers(11, 37).requires_grad_()
    check(
        with_gradients(bags),
        weight,
        indices.to(index_type),
        offsets.to(index_type),
        calls=["_embedding_bag"],
    )


def test_weighted_bags_of_one_size():
    def bags(weight, indices, scales):
        return F.embedding_bag(indices, weight, mode="sum", per_sample_weights=scales)

    weight = whole_numbers(37, 11).t().requires_grad_()
    check(
        with_gradients(bags),
        weight,
        torch.randint(0, 11, (6, 9)),
        whole_numbers(6, 9),
        calls=["_embedding_bag"],
    )
