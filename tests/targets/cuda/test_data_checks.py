"""Bad data never reaches one of PyTorch's CUDA kernels, whose assertion would kill the context."""

import re

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, in_cpu_order


def as_complex(x):
    """No lowering takes these."""
    return torch.view_as_complex(torch.stack([x, x], -1))


def spread(i):
    return i[:, None].expand(2, 3)


#: Functions of a 4 by 3 matrix and two indices, with good indices and bad ones.
CASES = {
    "index_select": (lambda x, i: as_complex(x).index_select(0, i), [0, 3], [0, 4]),
    "gather": (lambda x, i: as_complex(x).gather(0, spread(i)), [0, 3], [0, -1]),
    "index_select across": (lambda x, i: as_complex(x).index_select(1, i), [0, 2], [0, 3]),
    "gather from nothing": (
        lambda x, i: as_complex(x)[: i[0]].gather(0, i[None, 1:]),
        [1, 0],
        [0, 0],
    ),
    "index": (lambda x, i: as_complex(x)[:, i], [-3, 2], [-4, 2]),
    "index after a mask": (lambda x, i: as_complex(x)[x[:, 0] < 0.3, i], [-3, 2], [0, 3]),
    "index_put": (lambda x, i: (z := as_complex(x)).index_put((i,), z[0]), [-4, 3], [0, 4]),
    "index_add": (lambda x, i: (z := as_complex(x)).index_add(0, i, z[:2]), [0, 3], [0, 4]),
    "index_copy": (lambda x, i: (z := as_complex(x)).index_copy(0, i, z[:2]), [0, 3], [0, 4]),
    "index_fill": (lambda x, i: as_complex(x).index_fill_(1, i, 2), [-3, 2], [0, 3]),
    "index_reduce": (lambda x, i: x.index_reduce(0, i, x[:2], "amax"), [0, 3], [0, 9]),
    "scatter": (lambda x, i: x.scatter_(0, spread(i), 2, reduce="multiply"), [0, 3], [0, 4]),
    "scatter_add": (lambda x, i: (z := as_complex(x)).scatter_add(0, spread(i), z), [0, 3], [4, 0]),
    "take": (torch.take, [-12, 11], [0, 12]),
    "put": (lambda x, i: x.put(i, x[0, :2]), [-12, 11], [-13, 0]),
    "masked_scatter": (
        lambda x, i: (z := as_complex(x)).masked_scatter(i[[0, 1, 1]] > 0, z[0].repeat(2)),
        [1, 0],
        [0, 1],
    ),
    "embedding_bag": (lambda x, i: F.embedding_bag(i[None], x), [0, 3], [0, 9]),
    "offsets": (lambda x, i: F.embedding_bag(i % 4, x, F.pad(i, (1, 0))), [1, 2], [2, 1]),
    "embedding_renorm": (lambda x, i: torch.embedding_renorm_(x, i, 0.1, 2), [0, 3], [0, 4]),
    "max_unpool": (lambda x, i: F.max_unpool1d(x[:1, :2], i[None], 2), [0, 3], [0, 4]),
    "nll_loss": (lambda x, i: F.nll_loss(x[:2], i.byte()), [0, 2], [0, 9]),
    "multi_margin": (lambda x, i: F.multi_margin_loss(x[:2], i), [0, 2], [0, 3]),
    "multilabel_margin": (lambda x, i: F.multilabel_margin_loss(x[0, :2], i), [1, -1], [2, -1]),
    "binary_cross_entropy": (lambda x, i: F.binary_cross_entropy(i / 2, x[0, :2]), [1, 1], [1, 3]),
    "negative weight": (lambda x, i: torch.multinomial(i.float(), 2, True), [0, 2], [-1, 2]),
    "infinite weight": (lambda x, i: torch.multinomial(1 / i - 1, 3, True), [1, 0.5], [0, 1]),
    "no weight": (lambda x, i: torch.multinomial(i.float().diag(), 2, True), [1, 1], [1, 0]),
    "poisson": (lambda x, i: torch.poisson(i.float()), [0, 0], [0, -1]),
    "_assert_async": (lambda x, i: torch._assert_async(i.prod()), [1, 2], [0, 2]),
    "complex assertion": (lambda x, i: torch._assert_async(i.prod() * 1j), [1, 2], [0, 2]),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("function", "good", "bad"), CASES.values(), ids=CASES)
def test_a_check_fails_first_and_passes_good_data(function, good, bad):
    def run(indices, device):
        x = torch.linspace(0, 0.9, 12).view(4, 3)
        given = torch.tensor(indices)
        # Arithmetic on floats hides them from the host.
        result = function(x.to(device), (given.to(device) * 1.0).to(given.dtype))
        weft.sync(wait=True)
        return result

    with pytest.raises((IndexError, RuntimeError)) as eagers:
        run(bad, "cpu")
    weft.reset_metrics()
    with pytest.raises(eagers.type) as failure:
        run(bad, "weft")
    kernel = re.search(r"from (aten::\w+) at \S*test_data_checks.py", str(failure.value))[1]
    assert kernel not in weft.metrics().library_calls
    with in_cpu_order():
        assert_same(run(good, "weft"), run(good, "cpu"))
    assert kernel in weft.metrics().library_calls


def test_an_index_on_the_host_raises_at_the_call():
    x = as_complex(torch.ones(4, 3).to("weft"))
    with pytest.raises(IndexError, match="index 4"):
        x[torch.tensor([0, 4])]
    assert x[torch.tensor([-4, 3])].cpu().shape == (2, 3)
