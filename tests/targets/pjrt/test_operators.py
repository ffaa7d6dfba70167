"""One program for each primitive that StableHLO has no single operation for."""

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import (
    assert_same,
    check,
    counting,
    from_device,
    in_cpu_order,
    run_python,
    sample,
    whole_numbers,
    with_gradients,
)
from torch._higher_order_ops import scan

NAN, INF = float("nan"), float("inf")


def learned(*sizes):
    return whole_numbers(*sizes).requires_grad_()


def test_a_constant_is_normalised_to_zero():
    x = (1000 * torch.rand(50, 1)).expand(50, 777).contiguous()
    check(lambda x: F.layer_norm(x, [777]), x)


def test_views():
    def views(x):
        flat = x.flatten()
        shown = [
            x.permute(2, 0, 1),
            x[1::2, 2, 1:],
            x.flip(0, 2),
            x[0].diagonal(),
            x.unfold(2, 3, 2),
        ]
        shown += [flat.unfold(0, 40, 1), flat.as_strided((5, 3), (7, 2), 3), x.view(torch.int16)]
        shown += [flat[2:].view(torch.int64), x[:, :1].expand(4, 3, 6).view(torch.uint8) > 9]
        return [view.contiguous().clone() for view in shown]

    check(views, sample(4, 5, 6), kernels=1)


def test_writes():
    def writes(x, y):
        x[1::2, :, ::3] = 1
        x[0].diagonal().mul_(2)
        x.flatten().as_strided((5, 3), (7, 2), 3).add_(1)
        y.view(torch.bool)[1::4] = True
        return torch.cat([x[i] for i in range(4)] * 2, 1)

    check(writes, sample(4, 5, 6), sample(3, dtype=torch.int32), kernels=1)


def test_gathers_and_scatters():
    def indexing(x, rows, each):
        taken = [x[rows], x[:, rows[0]], x.gather(1, each), x.mT[rows[0], :, rows[1]]]
        summed = x.index_add(0, rows[0], x[:3]), x.scatter_reduce(1, each, x, "amax")
        return taken, summed, x.scatter(1, each, x + 1), F.pad(x, (2, 1), "reflect")

    rows, each = torch.randint(0, 4, (2, 3)), torch.randint(0, 5, (4, 5, 2))
    with in_cpu_order():
        check(indexing, whole_numbers(4, 5, 6), rows, each)


@pytest.mark.parametrize(
    ("function", "image", "filters", "options"),
    [
        (
            F.conv2d,
            (2, 4, 9, 8),
            (6, 2, 3, 2),
            {"stride": 2, "padding": 1, "dilation": 2, "groups": 2},
        ),
        (F.conv_transpose1d, (2, 4, 5), (4, 3, 3), {"stride": 3, "output_padding": 1, "groups": 2}),
        (F.conv3d, (1, 3, 4, 5, 5), (3, 1, 2, 3, 1), {"padding": (0, 3, 1), "groups": 3}),
    ],
)
def test_convolutions(function, image, filters, options):
    layer = with_gradients(lambda x, w: function(x, w, **options))
    check(layer, learned(*image), learned(*filters), kernels=1)


def test_pools():
    def pools(x):
        pool = with_gradients(lambda x: F.avg_pool3d(x, 3, 2, 1) + F.max_pool3d(x, 3, 2, 1))
        return pool(x), F.max_pool3d(x.detach(), 2, 1, dilation=2, return_indices=True)

    check(pools, learned(1, 2, 5, 6, 7), kernels=1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention(dtype):
    def both(q, k, v, mask):
        attend = F.scaled_dot_product_attention
        masked = attend(q, k, v, mask, enable_gqa=True)
        return masked + attend(q, k, v, is_causal=True, enable_gqa=True)

    heads = [sample(2, n, 9, 8, dtype=dtype).requires_grad_() for n in (4, 2, 2)]
    mask = sample(9, 9, dtype=torch.bool)
    mask[3] = False
    loose = {"atol": 0.07, "rtol": 0.02} if dtype == torch.bfloat16 else {}
    check(with_gradients(both), *heads, mask, kernels=1, **loose)


def test_grouped_and_sparse_products():
    def products(x, experts, ends, sparse):
        grouped = with_gradients(lambda x, w: torch._grouped_mm(x, w, ends))
        return grouped(x, experts), torch.sparse.mm(sparse, x.detach())

    ends = torch.tensor([3, 3, 8], dtype=torch.int32)
    check(products, learned(8, 4), learned(3, 4, 8), ends, whole_numbers(5, 8).to_sparse())


def test_sorts_and_scans():
    def ordered(x, counts):
        orders = [x.sort(stable=True, dim=1, descending=down) for down in (False, True)]
        return (
            orders,
            counts.cumsum(1),
            (counts * 7 + torch.arange(2).to(counts)[:, None]).topk(1, 0),
        )

    x = torch.tensor([[1, NAN, -0.0, INF, 0, -INF, NAN, 1]])
    check(ordered, x, sample(2, 4200, dtype=torch.int64), kernels=1)


def test_arithmetic_keeps_its_meaning_at_the_edges():
    def edges(x, n):
        floats = (
            x.trunc(),
            x.round(),
            x.log2(),
            x.log10(),
            x.copysign(x.flip(0)),
            x.amax(),
            x.bool(),
        )
        third = (x.bfloat16() / 3 * 3).float()
        return floats, third, n << n, n >> n, n // -1, n.byte().neg(), n.bool() + n.bool()

    x = torch.tensor([NAN, -INF, -2.5, -0.0, 0.5, 8, 1000, 2**20, INF, 257])
    check(edges, x, torch.tensor([-70, -1, 0, 5, 63, 64]), kernels=1, rtol=2e-7, atol=0)


def test_a_float_that_fits_no_integer_becomes_what_it_does_in_eager():
    types = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
    x = torch.tensor([NAN, INF, -INF, 3e9, -3e9, 1e30, 70000.5, -1.5])
    check(lambda x: [x.to(dtype) for dtype in types], x, kernels=1)


def test_draws_have_the_bits_of_the_cpu_target():
    source = """
import os, torch, torch_weft
torch.manual_seed(5)
heads = torch.ones(1, 1, 64, 2, device="weft")
dropped = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.5)
drawn = [torch.rand(5, device="weft"), torch.randint(99, (5,), device="weft"), dropped[0, 0, :5]]
print([each.tolist() for each in drawn])
"""
    scope = {"print": lambda drawn: scope.update(printed=f"{drawn}\n")}
    exec(source, scope)
    result = run_python(source, env=scope["os"].environ | {"WEFT_TARGET": "cpu"})
    assert result.stdout == scope["printed"], result.stderr


def test_loops_and_branches_stay_on_the_device():
    def flow(first, rows):
        last, stack = scan(lambda h, row: ((h + row).tanh(), h * 2), first, rows)
        count = torch.zeros((), dtype=torch.int64, device=rows.device)
        _, grown = torch.while_loop(lambda n, x: n < 3, lambda n, x: (n + 1, x * 2), (count, last))
        return stack, torch.cond(grown.sum() > 0, torch.sin, torch.cos, (grown,))

    counts = check(flow, sample(4), sample(6, 4), kernels=1)
    assert counts.host_reads == 0


def test_a_check_inside_a_loop_raises_its_own_error():
    table = sample(4).to("weft")
    weft.sync(wait=True)
    rows = from_device([[1], [7], [9]])
    scan(lambda total, row: (total + table[row], total.clone()), table[:1].clone(), rows)
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        weft.sync(wait=True)


def test_sizes_that_depend_on_data():
    x = sample(50)
    on_device = x.to("weft")
    with counting() as counts, weft.lazy_sizes(), weft.forbid_sync():
        total = (on_device[on_device > 0] * 2).sum()
    assert counts.flushes == 1
    assert_same((total, on_device[on_device > 0]), ((x[x > 0] * 2).sum(), x[x > 0]))
