import pytest
import torch
import torch.nn.functional as F
from harness import ON_GPU, check, cpu_only, from_device, whole_numbers, with_gradients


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
        calls=["_embedding_bag"] if ON_GPU else [],
    )


@cpu_only
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("index_type", [torch.int64, torch.int32])
@pytest.mark.parametrize("mode", [0, 1], ids=["sum", "mean"])
@pytest.mark.parametrize("operator", [torch._embedding_bag, torch._embedding_bag_forward_only])
def test_bags_of_one_size_are_generated(operator, mode, index_type, dtype):
    def bags(weight, indices):
        offsets = torch.arange(0, 54, 9, dtype=index_type, device=weight.device)
        return operator(weight[2:], indices, offsets, False, mode)

    check(bags, whole_numbers(13, 37, dtype=dtype), torch.randint(0, 11, (54,), dtype=index_type))


@pytest.mark.parametrize("arange", [(0, 48, 8), (0, 54, 10)])
def test_other_ranges_of_offsets_are_not_taken_for_bags_of_one_size(arange):
    def bags(weight, indices):
        return F.embedding_bag(indices, weight, torch.arange(*arange, device=weight.device))

    weight = whole_numbers(11, 37).requires_grad_()
    check(with_gradients(bags), weight, torch.randint(0, 11, (54,)), calls=["_embedding_bag"])


@cpu_only
@pytest.mark.parametrize("bad", [-1, 11])
def test_a_bad_index_in_a_bag_of_one_size_is_reported(bad):
    with pytest.raises(RuntimeError, match=f"index {bad} is out of bounds"):
        F.embedding_bag(from_device([[1, 2], [bad, 3]]), torch.ones(11, 8, device="weft")).cpu()


@cpu_only
def test_bags_of_different_tables_do_not_share_a_kernel():
    def bags(first, second, indices):
        return F.embedding_bag(indices[0], first), F.embedding_bag(indices[1], second)

    tables = whole_numbers(11, 37), whole_numbers(11, 37)
    check(bags, *tables, torch.randint(0, 11, (2, 6, 9)), kernels=2)
