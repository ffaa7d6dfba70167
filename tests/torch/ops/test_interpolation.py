import pytest
import torch
import torch.nn.functional as F
from harness import check, sample, whole_numbers, with_gradients

FORMATS = [torch.contiguous_format, torch.channels_last]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((2, 5, 9), {"scale_factor": 3}),
        ((2, 19, 7, 6), {"scale_factor": 2}),
        ((1, 3, 7, 6), {"size": (7, 30)}),
        ((2, 3, 4, 5, 6), {"scale_factor": (1, 2, 4)}),
    ],
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_nearest_by_whole_factors_is_generated(sizes, options, dtype, channels_last):
    x = whole_numbers(*sizes, dtype=dtype)
    if channels_last:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    check(with_gradients(lambda x: F.interpolate(x, **options)), x.requires_grad_(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "options", [{"size": (10, 9)}, {"scale_factor": 2.1}, {"scale_factor": 41}]
)
def test_nearest_follows_eagers_rounding_of_positions(options):
    check(lambda x: F.interpolate(x, **options), sample(1, 2, 4, 6), calls=["upsample_nearest2d"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    ("area", "options"),
    [
        ((7, 6), {"scale_factor": 2}),
        ((7, 9), {"scale_factor": 1.7}),
        ((1, 13), {"size": (5, 4)}),
        ((9, 5), {"size": (1, 11)}),
        ((5, 701), {"size": (8, 1003)}),
    ],
)
def test_bilinear_is_generated(area, options, align_corners, memory_format, dtype):
    x = sample(2, 19, *area, dtype=dtype).contiguous(memory_format=memory_format)
    resize = lambda x: F.interpolate(x, mode="bilinear", align_corners=align_corners, **options)  # noqa: E731
    check(with_gradients(resize), x.requires_grad_())
