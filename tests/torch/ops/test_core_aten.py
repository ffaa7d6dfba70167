"""The Core ATen operators that are pointwise, reduce, scan, normalise or index have lowerings."""

import functools

import pytest
import torch
from harness import DTYPES, FLOATS, ON_GPU, check

aten = torch.ops.aten


def overload(name):
    packet, _, variant = name.partition(".")
    return getattr(getattr(aten, packet), variant or "default")


CORE = {
    name
    for qualified in torch._C._dispatch_get_all_op_names()
    if (name := qualified.removeprefix("aten::")) != qualified
    and torch.Tag.core in overload(name).tags
}

#: The core operators of every other kind.
OTHER_KINDS = {
    "contraction": "addmm bmm convolution convolution_backward mm _cdist_forward _pdist_forward",
    "window": """_adaptive_avg_pool2d _adaptive_avg_pool2d_backward _adaptive_avg_pool3d col2im
        adaptive_avg_pool1d avg_pool1d avg_pool2d avg_pool2d_backward avg_pool3d
        max_pool2d_with_indices max_pool2d_with_indices_backward max_pool3d_with_indices""",
    "resampling": "grid_sampler_2d upsample_bilinear2d.vec upsample_nearest2d.vec",
    "ragged": "_embedding_bag nonzero",
    "sorting": "sort topk",
    "transform": "_fft_c2r _fft_r2c",
    "random": "native_dropout rand randn randperm",
    "creation": "arange.start_step empty.memory_format empty_strided full full_like scalar_tensor",
    "host": """_local_scalar_dense resize_ sym_is_contiguous sym_numel sym_size.int
        sym_storage_offset sym_stride.int""",
}


def row(x):
    return x[0, 0]


def channel(x):
    return x[0, :, 0].contiguous()


def positions(x):
    """Indices into any dimension of `x`, with repeats."""
    return torch.arange(x.numel(), device=x.device).view(x.shape) // 2 % 2


def distinct(x):
    """Indices into the last dimension, so that no write depends on the order."""
    return torch.arange(5, 1, -1, device=x.device).expand(2, 4, 4)


def statistics(x, *sizes):
    return x.new_full(sizes, 0.25), x.new_full(sizes, 1.5)


def normalised(x):
    return x, channel(x), channel(x) + 1


def scatter_reductions(x):
    return [
        ((x, 1, positions(x), x, reduction), {"include_self": include_self})
        for reduction in ("sum", "prod", "mean", "amax", "amin")
        for include_self in (True, False)
    ]


def paddings(count):
    return lambda x: [(x[None] if count == 3 else x, [1, last] * count) for last in (1, -1)]


#: The arguments for a tensor of sizes (2, 4, 8): a tuple, or a list of them, or of (tuple, dict).
#: The tagged operators that are not named here take one tensor for each that their schema needs.
ARGUMENTS = {
    # Pointwise
    "_to_copy": lambda x: [((x,), {"dtype": dtype}) for dtype in (torch.float64, torch.bool)],
    "atan2.out": lambda x: [((x, x.flip(0)), {"out": x.atan2(x)})],
    "clamp": lambda x: (x, 1, 2),
    "clamp.Tensor": lambda x: (x, row(x), x.flip(0)),
    "copy": lambda x: (x, row(x)),
    "div.Scalar_mode": lambda x: [((x, 3), {"rounding_mode": m}) for m in ("floor", "trunc")],
    "div.Tensor_mode": lambda x: [((x, row(x)), {"rounding_mode": m}) for m in ("floor", "trunc")],
    "fill.Scalar": lambda x: (x, 1),
    "pow.Tensor_Scalar": lambda x: [(x, 2), (x, 5)],
    "where.self": lambda x: (x > 1, x, row(x)),
    # Reductions
    "any.dims": lambda x: [(x, [0, 2]), (x, [])],
    "var.dim": lambda x: (x, [1]),
    # Scans
    "cumsum": lambda x: (x, 1),
    # Normalisations
    "_log_softmax": lambda x: (x, 2, False),
    "_softmax": lambda x: (x, 2, False),
    "_native_batch_norm_legit": lambda x: [
        (*normalised(x), *statistics(x, 4), training, 0.1, 1e-5) for training in (True, False)
    ],
    "_native_batch_norm_legit.no_stats": lambda x: (*normalised(x), True, 0.1, 1e-5),
    "_native_batch_norm_legit_no_training": lambda x: (
        *normalised(x),
        *statistics(x, 4),
        0.1,
        1e-5,
    ),
    "native_group_norm": lambda x: (*normalised(x), 2, 4, 8, 2, 1e-5),
    "native_group_norm_backward": lambda x: (
        *(x.flip(0), x, *statistics(x, 2, 2), channel(x)),
        *(2, 4, 8, 2, [True] * 3),
    ),
    "native_layer_norm": lambda x: (x, [8], row(x), row(x), 1e-5),
    "native_layer_norm_backward": lambda x: (
        *(x.flip(0), x, [8], *statistics(x, 2, 4, 1)),
        *(row(x), row(x), [True] * 3),
    ),
    # Indexing
    "alias": lambda x: (x,),
    "as_strided": lambda x: (x, [3, 3], [2, 1]),
    "cat": lambda x: ([x, x[:, :1]], 1),
    "constant_pad_nd": lambda x: [(x, [1, 2, -1, 0], 1), (x, [-1, 0], 1)],
    "diagonal": lambda x: (x,),
    "embedding": lambda x: (x[0], positions(x)),
    "embedding_dense_backward": lambda x: [
        (x, positions(x[..., 0]), 3, 1, scales) for scales in (False, x.is_floating_point())
    ],
    "expand": lambda x: (x[:1], [3, 4, 8]),
    "flip": lambda x: (x, [0, 2]),
    "gather": lambda x: (x, 1, positions(x)),
    "index.Tensor": lambda x: (x, [None, positions(row(x))]),
    "index_put": lambda x: [
        (x, [None, positions(row(x))], row(x).clone(), accumulate) for accumulate in (False, True)
    ],
    "index_select": lambda x: (x, 1, positions(row(x))),
    "masked_scatter": lambda x: (x, positions(x) > 0, x.flip(0)),
    "permute": lambda x: (x, [2, 0, 1]),
    "reflection_pad1d": paddings(1),
    "reflection_pad2d": paddings(2),
    "reflection_pad3d": paddings(3),
    "repeat": lambda x: (x, [2, 1, 3]),
    "replication_pad2d": paddings(2),
    "replication_pad3d": paddings(3),
    "scatter.src": lambda x: (x, 2, distinct(x), x),
    "scatter.value": lambda x: (x, 2, distinct(x), 1),
    "scatter_add": lambda x: (x, 1, positions(x), x),
    "scatter_reduce.two": scatter_reductions,
    "select.int": lambda x: (x, 1, 2),
    "select_scatter": lambda x: (x, x[:, 0], 1, 2),
    "slice.Tensor": lambda x: (x, 2, 1, 6, 2),
    "slice_scatter": lambda x: (x, x[..., :3], 2, 1, 6, 2),
    "split_with_sizes": lambda x: (x, [1, 3], 1),
    "squeeze.dim": lambda x: (x[:1], 0),
    "squeeze.dims": lambda x: (x[:1], [0]),
    "unsqueeze": lambda x: (x, 1),
    "view": lambda x: (x, [8, 8]),
}

#: How eager rounds these in 16 bits depends on its vector width or its threads, so there they are
#: library calls. The last is one only if it scales by frequency.
NARROW_CALLS = {"prod", "native_layer_norm_backward", "embedding_dense_backward"}

TAGS = {getattr(torch.Tag, name, None) for name in ("pointwise", "reduction")}
LOWERED = {name for name in CORE if name in ARGUMENTS or TAGS & set(overload(name).tags)}
LOWERED.add("leaky_relu")  # PyTorch 2.11 does not tag it


def required_arguments(op, x):
    tensors = iter([x, row(x)])
    by_type = {"number": 3, "int": 1, "Optional[List[int]]": [0, 2]}
    return tuple(
        next(tensors) if str(argument.type) == "Tensor" else by_type[str(argument.type)]
        for argument in op._schema.arguments
        if not argument.has_default_value()
    )


def results(name, x):
    op = overload(name)
    given = ARGUMENTS[name](x) if name in ARGUMENTS else required_arguments(op, x)
    calls = given if isinstance(given, list) else [given]
    return [op(*call[0], **call[1]) if isinstance(call[-1], dict) else op(*call) for call in calls]


def operand(dtype):
    """Small, and with a first row that is positive, so that it may be a divisor or an exponent."""
    x = torch.randint(-3, 4, (2, 4, 8)) + (torch.rand(2, 4, 8) if dtype in FLOATS else 0)
    x[0, 0] = x[0, 0].abs() + 1
    return x.to(dtype)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize("format", [torch.channels_last, torch.channels_last_3d])
def test_padding_keeps_channels_last(mode, format):
    rank = 2 if format == torch.channels_last else 3
    x = torch.randn(2, 3, *[5] * rank).contiguous(memory_format=format)
    check(lambda x: torch.nn.functional.pad(x, [2, -1] * rank, mode), x, kernels=1)


def test_every_core_operator_has_one_kind():
    others = {name for names in OTHER_KINDS.values() for name in names.split()}
    assert CORE - others == LOWERED


@pytest.mark.parametrize("name", sorted(LOWERED))
def test_makes_no_library_call_in_any_type_that_eager_has(name):
    compared = 0
    for dtype in DTYPES:
        x = operand(dtype)
        try:
            results(name, x)
        except (RuntimeError, NotImplementedError):
            continue
        is_narrow = dtype in (torch.float16, torch.bfloat16)
        if ON_GPU and is_narrow and name.partition(".")[0] in NARROW_CALLS - {"prod"}:
            continue  # cuda/test_library.py holds these to a more precise result
        calls = NARROW_CALLS & {name.partition(".")[0]} if is_narrow else set()
        check(functools.partial(results, name), x, calls=calls)
        compared += 1
    assert compared > 0
