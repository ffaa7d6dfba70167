"""Buffers, donation, errors and compiles."""

import io

import pytest
import torch
import torch_weft as weft
from harness import assert_same, check, counting, from_device, sample
from torch import nn


def donations():
    weft.sync(wait=True)
    return weft._C.target_counts()["donations"]


def test_an_input_that_dies_is_donated():
    host = sample(2048)
    x = host.to("weft")
    before, memory = donations(), torch.weft.memory_allocated()
    x.add_(1)
    assert donations() == before + 1
    x = x * 2
    assert donations() == before + 2
    assert torch.weft.memory_allocated() == memory
    assert_same(x, (host + 1) * 2)


def test_an_input_that_a_copy_shares_is_not():
    host = sample(2048)
    x = host.to("weft")
    copy, before = x.clone(), donations()
    x.add_(1)
    assert donations() == before
    assert_same((x, copy), (host + 1, host))


def test_no_write_follows_a_failed_check():
    host = sample(4)
    weights = host.to("weft")
    weights.mul_(2)
    weights.add_(weights[from_device([0, 9, 5, 1])])
    with pytest.raises(IndexError, match=r"index 9 is out of bounds.*test_execution.py"):
        weft.sync(wait=True)
    assert_same(weights, host * 2)


def test_an_operator_with_no_lowering_runs_on_the_host_and_is_reported():
    check(lambda x: (x * 2).lgamma() + x.exp(), sample(5), kernels=2, calls=["lgamma"])
    x = sample(3, 3)
    on_device = x.to("weft") + 1
    kept = on_device.clone()
    on_device.logit_(0.1)
    assert_same((on_device, kept), ((x + 1).logit(0.1), x + 1))


def test_scalars_and_seeds_compile_nothing_and_a_shape_says_so():
    def step(size, scale):
        return (torch.rand(size, device="weft") * scale).sum().item()

    step(11, 2.0)
    with counting() as counts:
        assert step(11, 3.0) != step(11, 3.0)
    assert counts.kernels_compiled == counts.plans_built == 0
    with counting() as counts:
        step(12, 3.0)
    assert counts.kernels_compiled == 1
    assert "[12] where the nearest plan has" in counts.compiles[0]


def test_a_training_loop_settles():
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 3)).to("weft")
    optimizer = torch.optim.Adam(model.parameters())
    compiles = []
    for step in range(6):
        with counting() as counts, weft.forbid_sync():
            optimizer.param_groups[0]["lr"] = 0.1 / (step + 1)
            optimizer.zero_grad()
            labels = torch.randint(3, (4,)).to("weft")
            nn.functional.cross_entropy(model(sample(4, 8).to("weft")), labels).backward()
            optimizer.step()
        assert not counts.library_calls
        compiles.append(counts.kernels_compiled + counts.plans_built)
    assert compiles[3:] == [0, 0, 0]


def test_each_device_has_its_own_values():
    last = torch.weft.device_count() - 1
    host, before = sample(1024), torch.weft.memory_allocated(last)
    far = host.to("weft:0").neg().to(f"weft:{last}").neg()
    assert_same(far, host)
    assert torch.weft.memory_allocated(last) == before + host.nbytes
    with pytest.raises(RuntimeError, match=f"the PJRT plugin has {last + 1}"):
        host.to(f"weft:{last + 1}")


def test_the_explanation_and_the_profiler_show_executables():
    x = sample(3, 4).to("weft")
    with torch.profiler.profile() as profiler:
        y = (x @ x.T).relu()
        assert "stablehlo.dot_general" in weft.explain(y, file=io.StringIO()).text
        weft.sync(wait=True)
    assert any(
        event.name.startswith("weft::kernel") and "mm" in event.name for event in profiler.events()
    )
