import contextlib
import copy
import io

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import ALWAYS_CALLED, assert_same, counting, cpu_only, moved, sample, whole_numbers

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def sparse(*sizes, count=30, dense_rank=0, dtype=torch.float32):
    """Its entries are in no order, and some share a place."""
    rank = len(sizes) - dense_rank
    places = torch.stack([torch.randint(0, size, (count,)) for size in sizes[:rank]])
    return torch.sparse_coo_tensor(places, whole_numbers(count, *sizes[rank:], dtype=dtype), sizes)


def compare(function, *inputs, region=contextlib.nullcontext, **tolerances):
    ours, theirs = ([moved(t, device) for t in inputs] for device in ("weft", "cpu"))
    with counting() as counts, region():
        actual = function(*ours)
    expected = function(*theirs)
    assert_same(actual, expected, **tolerances)
    return counts, actual, expected


@contextlib.contextmanager
def never_waiting():
    with weft.lazy_sizes(), weft.forbid_sync():
        yield


OPERATORS = {
    "clone": lambda a, b: a.clone(),
    "coalesce": lambda a, b: a.coalesce(),
    "to_dense": lambda a, b: a.to_dense(),
    "to_sparse": lambda a, b: a.to_dense().to_sparse(2),
    "transpose": lambda a, b: a.transpose(0, 1),
    "add": lambda a, b: a.add(b, alpha=2),
    "add coalesced": lambda a, b: a.coalesce() - b.coalesce(),
    "add to dense": lambda a, b: a.to_dense() + b,
    "mul": lambda a, b: a * b,
    "mul dense": lambda a, b: a * b.to_dense(),
    "mul number": lambda a, b: a * 3,
    "sum": lambda a, b: torch.sparse.sum(a),
    "sum of rows": lambda a, b: torch.sparse.sum(a, 1),
    "softmax": lambda a, b: torch.sparse.softmax(a, 1),
    "log_softmax": lambda a, b: torch.sparse.log_softmax(a, a.dim() - 1),
}
#: Sorting is the one library call, and it stays in the graph.
SORTING = {"aten::sort", "aten::searchsorted"}


@pytest.mark.parametrize("dense_rank", [0, 1])
@pytest.mark.parametrize("count", [0, 1, 30])
@pytest.mark.parametrize("name", OPERATORS)
def test_matches_eager(name, count, dense_rank):
    a, b = (sparse(*(6, 7, 3)[: 2 + dense_rank], count=count, dense_rank=dense_rank) for _ in "ab")
    counts, actual, expected = compare(OPERATORS[name], a, b)
    if expected.is_sparse:
        assert actual.is_coalesced() == expected.is_coalesced()
    if count > 1:
        assert set(counts.library_calls) <= SORTING


@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.parametrize("name", OPERATORS)
def test_needs_no_wait_with_lazy_sizes(name, count):
    compare(OPERATORS[name], sparse(6, 7, count=count), sparse(6, 7), region=never_waiting)


@pytest.mark.parametrize("dense_rank", [0, 1])
@pytest.mark.parametrize("name", OPERATORS)
def test_gradients(name, dense_rank):
    def gradients(a, b):
        result = OPERATORS[name](a, b).to_dense()
        seed = torch.arange(result.numel(), device=result.device).view_as(result) % 5
        return torch.autograd.grad((result * seed).sum(), (a, b), allow_unused=True)

    sizes = (6, 7, 3)[: 2 + dense_rank]
    compare(
        gradients,
        *(sparse(*sizes, dense_rank=dense_rank).coalesce().requires_grad_() for _ in "ab"),
    )


def test_nothing_is_made_dense():
    a, b = sparse(10**6, 10**6), sparse(10**6, 10**6)
    for name in ("add", "mul", "transpose", "sum of rows", "softmax"):
        compare(OPERATORS[name], a, a + b)

    ours = a.to("weft").requires_grad_()
    torch.sparse.mm(ours, torch.ones(10**6, 2, device="weft")).sum().backward()
    assert ours.grad.coalesce().values().tolist() == [2] * 30


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 1, 1), (9, 7, 1), (40, 9, 3), (300, 200, 67), (5000, 90, 16)]
)
def test_products_are_generated(rows, depth, columns, dtype):
    def products(a, x, bias):
        result = torch.sparse.addmm(bias, a, x, beta=2, alpha=3).relu() + a @ x
        return result, torch.autograd.grad(result.sum(), (x, bias))

    dense = (
        whole_numbers(*sizes, dtype=dtype).requires_grad_()
        for sizes in [(depth, columns), (rows, columns)]
    )
    counts, _, _ = compare(products, sparse(rows, depth, count=4 * rows, dtype=dtype), *dense)
    assert (counts.library_calls, counts.flushes) == ({}, 1)


def test_the_gradient_of_a_sparse_factor():
    def gradients(a, x):
        return torch.autograd.grad(torch.sparse.mm(a, x).square().sum(), (a, x))

    compare(gradients, sparse(9, 7).requires_grad_(), whole_numbers(7, 5).requires_grad_())


@cpu_only
def test_an_epilogue_is_fused_and_the_row_index_is_kept():
    a, x = sparse(3000, 3000, count=20_000).to("weft"), sample(3000, 32).to("weft")

    def step():
        with counting() as counts:
            results = (torch.sparse.mm(a, x) * 2 + x).relu(), torch.sparse.mm(a.t(), x)
        assert counts.kernels_launched == 2
        del results
        return torch.weft.memory_allocated()

    weft.sync(wait=True)
    before = torch.weft.memory_allocated()
    step()
    kept = step()
    assert kept - before >= 2 * 20_000 * 16
    assert step() == kept


def test_a_change_to_the_matrix_is_seen():
    def program(a, x):
        first = a @ x
        a._indices()[0].zero_()
        second = a @ x
        a._values().mul_(2)
        return first, second, a @ x

    a, x = sparse(9, 7), whole_numbers(7, 5)
    ours = a.to("weft")
    (ours @ x.to("weft")).cpu()
    assert_same(program(ours, x.to("weft")), program(a, x))


@pytest.mark.parametrize("place", [(6, 0), (0, 7), (-1, 0), (0, 1 << 40)])
@pytest.mark.parametrize(
    "use",
    [
        lambda a: a @ torch.ones(7, 3, device="weft"),
        lambda a: a.t() @ torch.ones(6, 3, device="weft"),
        lambda a: a.to_dense(),
        lambda a: a.coalesce(),
        lambda a: torch.ones(6, 7, device="weft") + a,
        lambda a: a * torch.ones(6, 7, device="weft"),
        lambda a: a.to_sparse_csr(),
        lambda a: a.half() @ torch.ones(7, 3, device="weft").half(),
    ],
)
def test_an_index_outside_the_shape_raises(use, place):
    places = torch.tensor([(1, 1), place, (2, 2)]).t().to("weft")
    a = torch.sparse_coo_tensor(
        places, torch.ones(3, device="weft"), (6, 7), check_invariants=False
    )
    with pytest.raises(RuntimeError, match="outside a sparse tensor"):
        use(a).cpu()


@pytest.mark.parametrize("count", [0, 1, 2])
def test_the_flag_of_a_new_tensor_is_eagers(count):
    def build(places, values):
        return torch.sparse_coo_tensor(places, values, (4,))

    _, actual, expected = compare(build, torch.zeros(1, count).long(), sample(count))
    assert actual.is_coalesced() == expected.is_coalesced() == (count < 2)


@pytest.mark.parametrize("count", [0, 1, 2, 9])
def test_a_symbolic_count_of_entries(count):
    def build(places, values):
        mask = values > 0
        a = torch.sparse_coo_tensor(places[:, mask], values[mask], (2, 3))
        assert a.is_cpu or not a.is_coalesced()
        return (
            a.coalesce().indices().contiguous(),
            a.coalesce().values(),
            a.to_dense(),
            a @ values[:6].view(3, 2),
        )

    values = torch.where(torch.arange(12) < count, 2.0, -1.0)
    compare(build, torch.randint(0, 2, (2, 12)), values, region=never_waiting)


def test_a_symbolic_count_of_zero_may_be_found_out_halfway():
    def program(places, values):
        mask = values > 99
        a = torch.sparse_coo_tensor(places[:, mask], values[mask], (4, 4))
        return torch.sparse.sum(a, 0).to_dense(), a._nnz(), a.coalesce().t().coalesce()

    compare(program, torch.zeros(2, 7).long(), sample(7), region=weft.lazy_sizes)


@pytest.mark.parametrize("count", [0, 1, 2])
@pytest.mark.parametrize("prepare", [lambda a: a, torch.t])
def test_coalescing_one_entry_gives_an_alias_with_lazy_sizes(prepare, count):
    def program(places, values, other):
        kept = values < count
        a = prepare(torch.sparse_coo_tensor(places[:, kept], values[kept] + 1, (4, 4)))
        b, seen = a.coalesce(), []
        for write in [
            lambda: b.values().add_(10),
            lambda: a._values().mul_(2),
            lambda: b.mul_(3),
            lambda: b.add_(other),
            lambda: a.neg_(),
        ]:
            write()
            seen += [a.to_dense(), b.to_dense()]
        return seen

    inputs = torch.tensor([[3, 1, 0], [2, 0, 1]]), torch.arange(3.0), torch.eye(4).to_sparse()
    with weft.lazy_sizes():
        actual = program(*(t.to("weft") for t in inputs))
    assert_same(actual, program(*inputs))


@pytest.mark.parametrize(
    "optimizer", [torch.optim.SparseAdam, torch.optim.SGD, torch.optim.Adagrad]
)
def test_a_sparse_embedding_trains(optimizer):
    def train(weight, words):
        table = torch.nn.Embedding.from_pretrained(weight, freeze=False, sparse=True, padding_idx=3)
        steps = optimizer(table.parameters(), lr=0.1)
        for batch in words:
            steps.zero_grad()
            (table(batch).square().sum() + table(batch[0]).sum()).backward()
            assert table.weight.grad.is_sparse
            steps.step()
        return table.weight

    counts, _, _ = compare(
        train, sample(50, 6), torch.randint(0, 20, (4, 3, 9)), rtol=1e-4, atol=1e-5
    )
    assert set(counts.library_calls) <= SORTING


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_moving_saving_copying_and_printing(layout):
    a = sparse(6, 7).coalesce().to_sparse(layout=layout)
    ours = a.to("weft")
    torch.save(ours, file := io.BytesIO())
    loaded, on_cpu = (
        torch.load(io.BytesIO(file.getvalue()), map_location=place) for place in (None, "cpu")
    )
    assert (loaded.device.type, loaded.layout) == ("weft", layout)
    assert_same((ours.cpu(), loaded, on_cpu, ours.clone()), (a,) * 4)
    assert "weft:0" in str(ours)
    if layout == torch.sparse_coo:
        assert_same(copy.deepcopy(ours), a)


def test_a_module_with_a_sparse_buffer_and_parameter_moves():
    module = torch.nn.Module()
    module.register_buffer("a", sparse(6, 7))
    module.b = torch.nn.Parameter(sparse(6, 7))
    expected = module.a + module.b
    module.to("weft")
    assert_same(module.a + module.b, expected)


@pytest.mark.parametrize(
    ("function", "call"),
    [
        (lambda a, x: a.to_sparse_csr() @ x, "mm"),
        (lambda a, x: (a.to_sparse_csc() * 2).to_dense(), "_to_sparse_csc"),
        (lambda a, x: torch.sparse.mm(a, a.t()), "_sparse_sparse_matmul"),
        (lambda a, x: a.index_select(0, x[:, 0].abs().long()), "index_select"),
    ],
)
def test_the_rest_is_left_to_the_library(function, call):
    counts, _, _ = compare(function, sparse(6, 7), whole_numbers(7, 3))
    assert f"aten::{call}" in counts.library_calls


@pytest.mark.parametrize("size", [6, 300])
@pytest.mark.parametrize("wanted", [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("reduce", ["sum", "mean", "amax", "amin"])
def test_a_product_with_a_reduction_has_eagers_gradients(reduce, wanted, size):
    def gradients(a, x):
        a, x = a.to_sparse_csr().requires_grad_(wanted[0]), x.requires_grad_(wanted[1])
        result = torch.sparse.mm(a, x, reduce)
        return result, torch.autograd.grad(result.sum(), [t for t in (a, x) if t.requires_grad])

    counts, _, _ = compare(gradients, sparse(size, size, count=4 * size), sample(size, size))
    assert "aten::_sparse_mm_reduce_impl_backward" in counts.library_calls


def test_a_graph_network_trains_without_waiting_or_compiling():
    a, x, y = (
        sparse(500, 500, count=3000).to("weft"),
        sample(500, 20).to("weft"),
        torch.randint(0, 8, (500,)).to("weft"),
    )
    layer = torch.nn.Linear(20, 8).to("weft")
    optimizer = torch.optim.Adam(layer.parameters(), 0.1)
    losses = []
    for _ in range(6):
        with counting() as counts, weft.forbid_sync():
            optimizer.zero_grad()
            losses.append(F.cross_entropy(torch.sparse.mm(a, layer(x)), y))
            losses[-1].backward()
            optimizer.step()
    assert counts.kernels_compiled == 0
    assert set(counts.library_calls) <= ALWAYS_CALLED
    assert losses[-1] < losses[0]
