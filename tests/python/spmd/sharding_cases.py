"""A small Llama under each kind of parallelism, and annotations. See test_sharding.py."""

import copy
import datetime
import io

import pytest
import ranks
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, counting
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch_weft.spmd import Mesh, mark_sharding, visualize

COLUMNS = ["q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"]
ROWS = ["o_proj", "down_proj"]
BATCHES = torch.randint(0, 96, (4, 4, 12), generator=torch.Generator().manual_seed(0))


def llama(device="weft"):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    return LlamaForCausalLM(LlamaConfig(vocab_size=96, use_cache=False, **sizes)).to(device)


def adam(model):
    return torch.optim.AdamW(model.parameters(), 1e-2, eps=1e-4)


def train(model, optimizer, batches):
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        losses.append(model(batch, labels=batch).loss)
        losses[-1].backward()
        optimizer.step()
    return torch.stack(losses).detach()


def assert_trains_alike(losses, first=0):
    model = llama("cpu")
    assert_same(losses, train(model, adam(model), BATCHES)[first:], rtol=1e-4, atol=1e-4)


def train_on_share(model, optimizer, batches):
    losses = train(
        model, optimizer, batches.chunk(dist.get_world_size(), 1)[dist.get_rank()].to("weft")
    )
    dist.all_reduce(losses, dist.ReduceOp.AVG)
    return losses


def fully_sharded(model):
    for module in (*model.model.layers, model):
        fully_shard(module)
    return model


def two_ddp(rank, _):
    model = torch.nn.parallel.DistributedDataParallel(llama(), device_ids=[rank], bucket_cap_mb=0.1)
    assert_trains_alike(train_on_share(model, adam(model), BATCHES))


def two_fsdp_and_its_memory(rank, _):
    def held(wrap):
        weft.sync(wait=True)
        torch.weft.empty_cache()
        before = torch.weft.memory_allocated()
        model = wrap(llama())
        optimizer = adam(model)
        losses = train_on_share(model, optimizer, BATCHES)
        optimizer.zero_grad()
        weft.sync(wait=True)
        torch.weft.empty_cache()
        return losses, torch.weft.memory_allocated() - before

    _, whole = held(lambda model: model)
    losses, share = held(fully_sharded)
    assert_trains_alike(losses)
    assert share < 0.55 * whole


def two_tensor_parallelism(rank, _):
    model = llama()
    plan = {f"*.{name}": ColwiseParallel() for name in COLUMNS} | {
        f"*.{name}": RowwiseParallel() for name in ROWS
    }
    for layer in model.model.layers:
        parallelize_module(layer, init_device_mesh("weft", (2,)), plan)
    assert isinstance(model.model.layers[0].mlp.up_proj.weight, DTensor)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, eps=1e-4, foreach=False)
    assert_trains_alike(train(model, optimizer, BATCHES.to("weft")))


def two_a_checkpoint_from_four_ranks_loads(rank, folder):
    model = fully_sharded(llama())
    optimizer = adam(model)
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    checkpoint.load(state, checkpoint_id=folder / "checkpoint")
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    assert_trains_alike(train_on_share(model, optimizer, BATCHES[2:]), first=2)


def two_random_shards_differ_and_replicas_agree(rank, _):
    mesh = init_device_mesh("weft", (2,))
    for placement in (Shard(0), Replicate()):
        x = distribute_tensor(torch.zeros(2, 50), mesh, [placement]).normal_().to_local()
        dist.all_gather(both := [torch.empty_like(x) for _ in range(2)], x)
        assert both[0].equal(both[1]) == placement.is_replicate()


def four_save_a_checkpoint(rank, folder):
    model = fully_sharded(llama())
    optimizer = adam(model)
    train_on_share(model, optimizer, BATCHES[:2])
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    checkpoint.save(state, checkpoint_id=folder / "checkpoint")
    assert len(list((folder / "checkpoint").glob("*.distcp"))) == 4


def square():
    return Mesh(range(4), (2, 2), ("data", "model"))


def four_annotations_alone(rank, _):
    model, mesh = llama(), square()
    optimizer = adam(model)
    specs = {f"{name}.weight": ("model", None) for name in COLUMNS} | {
        f"*.{name}.weight": (None, "model") for name in ROWS
    }
    mark_sharding(model, mesh, specs)
    assert model.model.layers[1].mlp.down_proj.weight.to_local().shape == (64, 48)
    batches = [mark_sharding(batch.to("weft"), mesh, ("data", None)) for batch in BATCHES]
    assert_trains_alike(train(model, optimizer, batches).full_tensor())


def four_placements(rank, _):
    mesh, x = square(), torch.arange(40.0).view(8, 5)
    row, column = divmod(rank, 2)
    for spec, placements, local in [
        ((None, None), (Replicate(), Replicate()), x),
        (("data", None), (Shard(0), Replicate()), x[4 * row :][:4]),
        ((1, 0), (Shard(1), Shard(0)), x[4 * column :, 3 * row :][:4, :3]),
        ((("data", "model"), None), (Shard(0), Shard(0)), x[2 * rank :][:2]),
        ((None, (0, 1)), (Shard(1), Shard(1)), x.chunk(2, 1)[row].chunk(2, 1)[column]),
        ((("model", "data"), None), None, x[2 * (2 * column + row) :][:2]),
    ]:
        with counting() as counts:
            sharded = mark_sharding(x.to("weft") * 1, mesh, spec)
            assert placements in (None, sharded.placements)
            visualize(sharded, io.StringIO())
            assert weft.metrics().flushes == 0
        assert (type(sharded), sharded.device_mesh, counts.library_calls) == (
            DTensor,
            mesh.device_mesh,
            {},
        )
        assert sharded.to_local().cpu().equal(local)
        assert (sharded + 1).full_tensor().cpu().equal(x + 1)
        assert sharded.redistribute(placements=[Replicate(), Shard(1)]).full_tensor().cpu().equal(x)
    product = mark_sharding(x.to("weft"), mesh, (None, "model")) @ mark_sharding(
        x.t().to("weft"), mesh.device_mesh, ("model", None)
    )
    assert product.placements == (Replicate(), Partial())
    assert product.full_tensor().cpu().equal(x @ x.t())


def four_the_drawing(rank, _):
    text = visualize(mark_sharding(torch.ones(4, 3), square(), ("model", None)), io.StringIO())
    assert "| 0:2 | rank 0, 2 |" in text
    assert "| 2:4 | rank 1, 3 |" in text


def four_an_operator_with_no_rule_gathers(rank, _):
    def program(x):
        y = torch.renorm(x, 2, 0, 1.0).cummax(0).values
        y[x > 0] = 2
        plain = torch.ones(8, 6, device=x.device).add_(x)
        total = (y * plain).sum() + x[x > 0].sum() + x.view(3, 16)[1].sum()
        return total, torch.autograd.grad(total, x)[0], x.nonzero()

    x = torch.randn(8, 6, requires_grad=True)
    with counting(), pytest.warns(UserWarning, match="gathers the inputs of aten"):
        actual = program(mark_sharding(x.detach().to("weft").requires_grad_(), square(), (0, 1)))
    assert "aten.nonzero.default" in weft.metrics().gathers
    assert "gathered their inputs" in str(weft.metrics())
    torch.testing.assert_close([t.full_tensor().cpu() for t in actual], list(program(x)))


def assert_shards_alike(program, *operands):
    """Each operand is a tensor and its spec. Compares results and gradients with one process's."""

    def outcome(tensors):
        leaves = [t.requires_grad_() for t in tensors if t.is_floating_point()]
        result = program(*tensors)
        return [result, *torch.autograd.grad(result.sin().sum(), leaves)]

    mesh = square()
    placed = [
        tensor.to("weft") if spec is None else mark_sharding(tensor.to("weft"), mesh, spec)
        for tensor, spec in operands
    ]
    actual = [t.full_tensor().cpu() for t in outcome(placed)]
    expected = outcome([tensor.clone() for tensor, _ in operands])
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def four_means_count_every_element_once(rank, _):
    labels = torch.tensor([-100, -100, -100, 1, 2, 0, 3])
    x, y, rows = torch.randn(7, 4), torch.rand(7, 4), ("data", None)
    with counting():
        assert_shards_alike(F.cross_entropy, (x, rows), (labels, ("data",)))
        assert_shards_alike(lambda x: F.mse_loss(x, x.detach().cos()), (x, rows))
    assert not weft.metrics().gathers
    assert_shards_alike(torch.mean, (x, (0, 1)))
    for loss in (F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.binary_cross_entropy_with_logits):
        assert_shards_alike(loss, (x, rows), (y, None))


def four_one_rank_reads_a_partial_scalar(rank, _):
    x = mark_sharding(torch.arange(8.0).to("weft"), square(), ("data",))
    total, anywhere = x.sum(), (x > 6).any()
    assert total.placements == (Partial(), Replicate())
    if rank == 0:
        assert (total.item(), (total.detach() / 2).item(), bool(anywhere)) == (28, 14, True)
    total += x.sum()
    if rank == 3:
        assert total.item() == 56
    assert total.full_tensor().item() == 56


def four_writes_reach_the_shards(rank, _):
    def program(x, plain):
        x[0] = 7
        x[3:6, 1] += 1
        row = x[5]
        x[6] = x[7]
        row.mul_(2)
        x[x > 1] = -1
        x.fill_diagonal_(3)
        plain.index_add_(0, torch.arange(8, device=x.device) % 3, x)
        product = x.t() @ x
        product.add_(1).clamp_(max=9)
        return x, plain, product

    x, plain = torch.randn(8, 6), torch.ones(3, 6)
    for spec in (("data", None), ("model", "data")):
        a, b, c = program(mark_sharding(x.to("weft"), square(), spec), plain.to("weft"))
        assert_same((a.full_tensor(), b, c.full_tensor()), program(x.clone(), plain.clone()))


def two_views_across_shards_are_views(rank, _):
    def program(x):
        mine = local(x)
        row, flat, column = x[0], x.view(-1), x[:, 1]
        corner, seen = row[:2], []
        for write in [
            lambda: x.add_(1),
            lambda: row.add_(10),
            lambda: column.mul_(2),
            lambda: flat[3:9].zero_(),
            lambda: x.detach().sub_(3),
            lambda: torch._foreach_add_([corner, flat[-2:]], 5),
            lambda: torch.mul(x, 2, out=x),
            lambda: x.renorm_(1, 0, 9.0),
            lambda: corner.copy_(flat[-2:]),
            lambda: x.__setitem__(x > 1, -1),
            lambda: mine.add_(4),
            lambda: local(x.t()).data.mul_(3),
            lambda: local(x[0]).sub_(2),
            lambda: local(row)[...].neg_(),
        ]:
            write()
            seen += [whole(view).clone() for view in (corner, x, row, flat, column)]
        return seen

    x, mesh = torch.arange(12.0).view(4, 3), Mesh(range(2), (2,))
    for spec in ((0, None), (None, 0)):
        assert_same(program(mark_sharding(x.to("weft"), mesh, spec)), program(x.clone()))

    t = mark_sharding(x.to("weft"), mesh, (0, None))
    row = t[0]
    with counting() as counts:
        kept = t[1] if rank == 0 else t[1].shape
        weft.reset_metrics()
        t.add_(1)
    assert counts.library_calls == {}, f"writing needs no peer, whoever holds {type(kept)}"
    assert row.to_local().tolist() == [1, 2, 3]


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def local(tensor):
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def two_a_local_write_of_one_rank_is_no_lone_collective(rank, _):
    t = mark_sharding(torch.ones(4, 3, device="weft"), Mesh(range(2), (2,)), (0, None))
    row, store = t[0], dist.distributed_c10d._get_default_store()
    if rank == 0:
        t.to_local().zero_()
        timeout = store.timeout
        store.set_timeout(datetime.timedelta(milliseconds=50))
        with pytest.raises(RuntimeError, match="write on every rank"):
            row + 1
        store.set_timeout(timeout)
    assert t[0].full_tensor().tolist() == [0, 0, 0]


def assert_sharding_changes_nothing(program, start="weft"):
    """The program is given a device, and a function that shards a module's weights."""
    mesh = Mesh(range(2), (2,))

    def outcome(device, shard):
        torch.manual_seed(0)
        return [whole(t).detach().clone() for t in program(device, shard)]

    expected = outcome("cpu", lambda *_: None)
    for specs in ([(0, None)], [(None, None), (None, 0), (0, None)]):

        def shard(model, specs=specs):
            for spec in specs:
                mark_sharding(model, mesh, {"weight": spec})

        assert_same(outcome(start, shard), expected, rtol=1e-5, atol=1e-5)


def two_a_parameter_stays_the_same_object(rank, _):
    def program(device, shard):
        model = torch.nn.Linear(4, 6).to(device)
        weight, names = model.weight, {p: name for name, p in model.named_parameters()}
        shard(model)
        assert [names[p] for p in model.parameters()] == ["weight", "bias"]
        assert model.to(device).double().float().weight is weight
        assert isinstance(weight, torch.nn.Parameter)
        weight.data = weight.data * 2
        yield weight
        torch.save(model.state_dict(), file := io.BytesIO())
        twin = copy.deepcopy(model)
        weight.data = torch.ones(6, 4, device=device)
        yield from (weight, twin.weight, twin(torch.ones(4, device=device)))
        file.seek(0)
        model.load_state_dict(torch.load(file))
        yield weight

    assert_sharding_changes_nothing(program)


def two_a_sharded_parameter_compiles_and_infers(rank, _):
    layer, x, mesh = torch.nn.Linear(4, 6), torch.randn(3, 4), Mesh(range(2), (2,))
    expected, array = layer(x).detach(), layer.weight.detach().numpy()
    values = array.copy()
    mark_sharding(layer, mesh, {"weight": (0, None), "bias": (0,)})
    x = mark_sharding(x.to("weft"), mesh, (None, None))
    assert_same(
        whole(torch.compile(layer, backend="aot_eager", fullgraph=True)(x)).detach(), expected
    )
    with torch.inference_mode():
        assert_same(whole(layer.state_dict()["weight"]), torch.from_numpy(values))
    assert (array == values).all(), "the host's memory outlives the move"


def two_a_local_tensor_acts_as_a_plain_one(rank, _):
    mesh = Mesh(range(2), (2,))
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            t = mark_sharding(torch.ones(4, 2, device="weft"), mesh, (0, None))
            mine, row = t.to_local(), t[3].to_local()
            mine.add_(rank)
            assert row.tolist() == [2, 2]
            dist.all_reduce(mine)
            assert f"{row[0]:.1f}" == "3.0"
            assert {type(mine * 2), type(copy.deepcopy(mine))} == {torch.Tensor}


def two_earlier_aliases_follow(rank, _):
    def program(device, shard):
        model = torch.nn.Linear(4, 6).to(device)
        weight, state = model.weight, model.state_dict()
        model(torch.ones(4, device=device)).sum().backward()
        with torch.no_grad():
            row = weight[4]
        aliases = [weight.data, state["weight"], state["bias"], row, weight.grad, weight.grad[1]]
        aliases += [weight.data.t(), weight.detach().view(-1)[3:17], weight.data[:, 1]]
        shard(model)
        for target in (weight, model.bias, *aliases):
            with torch.no_grad():
                target.mul_(0.5).add_(1)
                seen = [t.clone() for t in (weight, weight.grad, model.bias, *aliases)]
            yield from seen

    assert_sharding_changes_nothing(program)
    assert_sharding_changes_nothing(program, start="cpu")


def two_earlier_graphs_and_scripts_follow(rank, _):
    def program(device, shard):
        model, x = torch.nn.Linear(4, 6, bias=False).to(device), torch.randn(3, 4).to(device)
        model.weight.register_hook(lambda grad: grad * 3)
        transposed, loss = model.weight.t(), model(x).square().sum()
        script = torch.jit.trace(model, x, check_trace=False)
        shard(model)
        loss.backward()
        yield model.weight.grad
        for _ in range(2):
            model.weight.data.add_(1)
            yield from torch.autograd.grad((x @ transposed + model(x)).sin().sum(), model.weight)
        yield script(x)

    assert_sharding_changes_nothing(program)


def two_parameters_cut_from_one_tensor_follow_it(rank, _):
    def program(device, shard):
        fused, layers = torch.randn(4, 6).to(device), [torch.nn.Module() for _ in range(3)]
        for layer, part in zip(layers, fused.chunk(3, 1), strict=True):
            layer.weight = torch.nn.Parameter(part)
        shard(torch.nn.Sequential(*layers[:2]))
        tensors = [fused, *(layer.weight.data for layer in layers)]
        for target in tensors:
            target.mul_(2)
            yield from tensors

    assert_sharding_changes_nothing(program)
    first = torch.nn.Parameter(torch.ones(4, 2, device="weft"))
    second, mesh = torch.nn.Parameter(first.t()), Mesh(range(2), (2,))
    mark_sharding(first, mesh, (0, None))
    with pytest.raises(ValueError, match="shares memory with a sharded one"):
        mark_sharding(second, mesh, (0, None))


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda _, tensor: tensor * 2)
    backward = staticmethod(lambda _, grad: grad * 2)


def two_earlier_references_follow(rank, _):
    mesh = Mesh(range(2), (2,))

    def program(device, shard):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Linear(6, 4))
        model.register_buffer("steps", steps := torch.zeros(1))
        parameters, weight, sharer = list(model.parameters()), model[0].weight, torch.nn.Module()
        sharer.tied, weight.note = weight, "kept"
        weight.register_hook(lambda grad: grad * 3)
        x = torch.randn(8, 4)
        model(x).sum().backward()
        shard(model)
        assert (sharer.tied is model[0].weight, model[0].weight.note) == (True, "kept")
        optimizer, results = torch.optim.AdamW(parameters, 0.1), []
        for clip in (torch.nn.utils.clip_grad_norm_, torch.nn.utils.clip_grad_value_):
            batch = (
                x.to(device) if device == "cpu" else mark_sharding(x.to(device), mesh, (0, None))
            )
            loss = model(batch).square().sum() + weight.sin().sum() + Doubled.apply(weight).sum()
            loss.backward()
            clip(parameters, 0.5)
            results += [whole(p.grad).clone() for p in model.parameters()]
            optimizer.step()
            optimizer.zero_grad()
            steps += 1
        weight.data.mul_(2)
        weight.requires_grad = False
        assert not model[0].weight.requires_grad
        return results, [whole(t) for t in (*model.parameters(), weight, model.steps)]

    def twice(model):
        for spec in ((None, 0), (0, None)):
            mark_sharding(model, mesh, {"weight": spec})

    expected = program("cpu", lambda model: None)
    assert_same(program("weft", twice), expected, rtol=1e-4, atol=1e-4)


def two_a_lone_parameter_is_sharded_in_place(rank, _):
    layer = torch.nn.Linear(256, 256, bias=False).to("weft")
    (weight,) = layer.parameters()
    weft.sync(wait=True)
    before = torch.weft.memory_allocated()
    assert mark_sharding(weight, Mesh(range(2), (2,)), (0, None)) is layer.weight
    weft.sync(wait=True)
    # Gloo's thread lets go of what it broadcast a moment after it is done.
    half = before - weight.nbytes // 2
    ranks.wait_until(lambda: torch.weft.memory_allocated() == half, "freeing the whole")
    assert isinstance(weight, DTensor)
    assert (weight.placements, repr(weight)) == ((Shard(0),), repr(layer.weight))
    layer(torch.ones(256, device="weft")).sum().backward()
    assert weight.grad is layer.weight.grad is not None


def four_convolutions(rank, _):
    x, weight, bias = torch.randn(3, 4, 6, 6), torch.randn(6, 4, 3, 3), torch.randn(6)
    by_batch = ("data", None, None, None)
    with counting():
        assert_shards_alike(F.conv2d, (x, by_batch), (weight, None), (bias, None))
    assert not weft.metrics().gathers
    assert_shards_alike(F.conv2d, (x, by_batch), (weight, ("model", None, None, None)))
    assert_shards_alike(F.conv2d, (x, (None, "model", "data", None)), (weight, None))


def four_attention_splits_by_batch_and_head(rank, _):
    spec = ("data", "model", None, None)
    query, key, value = (torch.randn(3, heads, 5, 8) for heads in (4, 2, 2))
    attend = lambda *qkv: F.scaled_dot_product_attention(*qkv, enable_gqa=True)  # noqa: E731
    with counting():
        assert_shards_alike(attend, (query, spec), (key, spec), (value, spec))
        mask = (torch.rand(3, 1, 5, 5) > 0.3) | torch.eye(5, dtype=torch.bool)
        assert_shards_alike(attend, (query, spec), (key, None), (value, None), (mask, None))
    assert not weft.metrics().gathers


def four_an_embedding_sharded_by_rows(rank, _):
    def twice(table, indices):
        return F.embedding(indices, table).sum(1) + F.embedding(indices[:, 0], table)

    indices = torch.randint(0, 9, (4, 3))
    assert_shards_alike(twice, (torch.randn(9, 4), ("model", None)), (indices, ("data", None)))


def four_an_earlier_optimizer_follows_at_once(rank, _):
    layer = torch.nn.Linear(3, 7).to("weft")
    optimizer, weight = adam(layer), layer.weight.detach().cpu()
    mark_sharding(layer, square(), {"weight": (("model", "data"), None)})
    assert optimizer.param_groups[0]["params"][0] is layer.weight
    assert layer.weight.full_tensor().cpu().equal(weight)


def four_mistakes_say_how_to_mend_them(rank, _):
    mesh, x, layer = square(), torch.ones(4, 4, device="weft"), torch.nn.Linear(4, 4)
    for mistake, message in [
        (lambda: mark_sharding(x, None, (0, 1)), "pass weft.spmd.Mesh"),
        (lambda: mark_sharding(x, mesh), "give a tuple of 2"),
        (lambda: mark_sharding(x, mesh, ("data",)), "give a tuple of 2"),
        (lambda: mark_sharding(x, mesh, ("batch", None)), "no axis 'batch'; use one of"),
        (lambda: mark_sharding(x, mesh, (2, None)), "no axis 2"),
        (lambda: mark_sharding(x, mesh, ("data", 0)), "use each axis once"),
        (lambda: mark_sharding(layer, mesh, {"wieght": (0, 1)}), "such as weight, bias"),
        (lambda: mark_sharding(layer, mesh, {"*": (0, 1)}), "bias: the spec"),
        (lambda: Mesh(range(4), (3, 2)), "product is 4"),
        (lambda: Mesh([1, 0, 2, 3], (2, 2)), "sort them"),
        (lambda: Mesh(range(4), 4), "for example"),
        (lambda: Mesh(range(8), (4, 2)), "torchrun"),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()
    assert type(layer.weight) is torch.nn.Parameter


if __name__ == "__main__":
    ranks.serve(globals())
