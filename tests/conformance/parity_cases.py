"""Mistakes that lazy and compiled back ends have made.

Each case must return on any device what it returns on "cpu".
"""

import io

import torch


def case_view_write_after_readback(dev):
    """A view and its base stay linked after their values have been read back."""
    grid = torch.arange(12.0).reshape(3, 4).to(dev) * 2
    flat = grid.view(12)
    before = (grid.tolist(), flat.tolist())
    flat[5] = -1.0
    middle = grid.tolist()
    grid[:, 3].add_(100)
    return before, middle, grid, flat


def case_as_strided_inherits_offset(dev):
    """as_strided addresses the storage and defaults to the offset of the view it is given."""
    base = torch.arange(20.0).to(dev) + 0.5
    part = base[7:13]
    inherited = part.as_strided((2, 2), (3, 1))
    from_start = part.as_strided((9,), (2,), 1)
    return part.storage_offset(), inherited.storage_offset(), inherited, from_start


def case_data_rebind_leaves_old_views(dev):
    """Writing through .data reaches older views; assigning to .data does not."""
    t = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).to(dev)
    old = t[1::2]
    t.data.mul_(10)
    t.data = t.data - 7
    new = t[:2]
    t.neg_()
    return t, old, new


def case_shift_through_clone(dev):
    """A clone that protects an overlapping slice assignment must not be fused away."""
    history = torch.arange(7 * 19.0).reshape(7, 19).to(dev)
    for step in range(3):
        history[2:] = history[:-2].clone()
        history[:, 1:] = history[:, :-1].clone()
        history[0] = -float(step + 1)
    return history


def case_tied_weights_survive_move(dev):
    """Two modules sharing one Parameter still share it after Module.to and a training step."""
    g = torch.Generator().manual_seed(11)
    net = torch.nn.Sequential(torch.nn.Embedding(6, 4), torch.nn.Linear(4, 6, bias=False))
    net[0].weight = net[1].weight = torch.nn.Parameter(torch.randn(6, 4, generator=g))
    net.to(dev)
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    tokens = torch.tensor([0, 3, 3, 5]).to(dev)
    torch.nn.functional.cross_entropy(net(tokens), tokens.roll(1)).backward()
    opt.step()
    return (
        net[0].weight is net[1].weight,
        len(list(net.parameters())),
        net[0].weight.detach(),
        net[1].weight.detach(),
    )


def case_checkpoint_loads_on_cpu(dev):
    """Device tensors with pending work can be saved, and map_location='cpu' brings them back."""
    w = torch.arange(6.0).reshape(2, 3).to(dev)
    steps = torch.tensor(4).to(dev)
    w.mul_(1.5)
    blob = io.BytesIO()
    torch.save({"w": w, "low": (w + 1).bfloat16(), "steps": steps + 1}, blob)
    w.zero_()
    blob.seek(0)
    back = torch.load(blob, map_location="cpu")
    return [(name, t.device.type, t) for name, t in sorted(back.items())]


def case_dropout_fresh_each_step(dev):
    """Repeating a graph draws a new mask, while reading one result twice gives the same mask."""
    x = torch.ones(512).to(dev)
    masks, stable = [], []
    for _ in range(4):
        y = torch.nn.functional.dropout(x, 0.5, training=True)
        mask = (y > 0).tolist()
        stable.append(mask == [v == 2.0 for v in y.tolist()])
        masks.append(tuple(mask))
    return len(set(masks)), stable, [128 < sum(m) < 384 for m in masks]


def case_scalar_keeps_bf16(dev):
    """Python numbers and 0-dim tensors do not widen a bfloat16 tensor, forward or backward."""
    x = torch.tensor([1.0, -2.5, 3.0, 0.75]).bfloat16().to(dev).requires_grad_()
    wide_scalar = torch.tensor(2.0).to(dev)
    wide_vector = torch.tensor([2.0]).to(dev)
    h = x + 1.0
    h *= 0.25
    h.sum().backward()
    h = h.detach()
    outs = [h, x.grad, h * wide_scalar, h * wide_vector]
    return [str(t.dtype) for t in outs], outs


def case_changing_scalars_same_graph(dev):
    """Scalars that change each step, at times equal to each other, 0 or 1, are honoured."""
    weight = torch.tensor([1.0, -2.0, 4.0]).to(dev)
    velocity = torch.zeros(3).to(dev)
    grad = torch.tensor([0.5, 0.25, -1.0]).to(dev)
    schedule = [(0.5, 0.25), (0.25, 0.25), (0.125, 0.25), (1.0, 0.0), (0.0, 1.0), (0.25, 0.5)]
    trace = []
    for rate, decay in schedule:
        velocity.mul_(decay).add_(grad)
        weight.sub_(velocity, alpha=rate)
        trace.append(weight.tolist())
    return trace


def case_nonzero_feeds_indexing(dev):
    """The data-dependent length of nonzero (some, none, all) carries into later ops."""
    rows = torch.arange(18.0).reshape(6, 3).to(dev)
    level = torch.tensor([0.2, 0.9, 0.4, 0.7, 0.1, 0.8]).to(dev)
    out = []
    for cut in (0.5, 2.0, 0.0, 0.75):
        picks = torch.nonzero(level > cut)[:, 0]
        chosen = rows[picks]
        out.append((len(picks), picks, chosen, (chosen + 1).sum(0)))
    return out


def case_long_accumulation_without_readback(dev):
    """Many backward passes with no readback still finish with the right accumulated gradient."""
    g = torch.Generator().manual_seed(12)
    w = torch.randint(-2, 3, (8, 4), generator=g).float().to(dev).requires_grad_()
    running = torch.zeros(()).to(dev)
    for _ in range(128):
        batch = torch.randint(-2, 3, (3, 8), generator=g).float().to(dev)
        loss = (batch @ w).square().sum() / 128
        loss.backward()
        running += loss.detach()
    return running, w.grad


def case_addmm_beta_zero_ignores_nan(dev):
    """addmm with beta=0 ignores NaN and inf in the addend, though a multiply by 0 keeps them."""
    junk = torch.tensor([float("nan"), float("inf"), -float("inf")]).to(dev)
    right = torch.arange(6.0).reshape(2, 3).to(dev)
    out = []
    for rows in (1, 5):
        left = torch.arange(1.0, 2 * rows + 1).reshape(rows, 2).to(dev)
        out.append(torch.addmm(junk, left, right, beta=0, alpha=2))
    return out, (junk * 0).isnan()


def case_int_division_odd_lengths(dev):
    """Integer division and remainder keep their signs and raise nothing on a partial vector."""
    out = []
    for dtype, n in ((torch.int64, 3), (torch.int32, 7), (torch.int8, 37)):
        top = (torch.arange(2 * n).reshape(2, n) * 5 % 23 - 11).to(dtype).to(dev)
        bottom = torch.tensor([(4, -3, -7, 5)[i % 4] for i in range(n)], dtype=dtype).to(dev)
        out.append(
            (
                top % bottom,
                torch.fmod(top, bottom),
                top // bottom,
                torch.div(top, bottom, rounding_mode="trunc"),
            )
        )
    return out


def case_argmax_first_of_ties(dev):
    """argmax and argmin pick the first of several equal extremes, along any axis."""
    g = torch.Generator().manual_seed(13)
    votes = torch.randint(0, 6, (21, 43), generator=g).to(dev)
    out = []
    for t in (votes, votes.float() * 0.5):
        out.append((t.argmax(0), t.argmax(1), t.argmin(0), t.argmin(1), t.argmax()))
    return out


def case_long_mean_keeps_small_terms(dev):
    """A long float32 reduction does not lose small terms behind a large running total."""
    x = torch.ones(1 << 19)
    x[:64] = float(1 << 24)
    x = x.to(dev)
    exact = 64 * (1 << 24) + (1 << 19) - 64
    total, mean = x.sum(), x.mean()
    return abs(total.item() / exact - 1) < 2e-5, abs(mean.item() * (1 << 19) / exact - 1) < 2e-5


def case_narrowing_cast_round_trip(dev):
    """Casting down to a 16-bit float and back really rounds, and overflows in float16."""
    g = torch.Generator().manual_seed(14)
    x = (torch.rand(35, generator=g) + 1).to(dev)
    big = torch.tensor([70000.0, -70000.0, 2049.0]).to(dev)
    lost_half = (x - x.half().float()) * 4096
    lost_brain = (x - x.bfloat16().float()) * 512
    return lost_half, lost_brain, big.half().float()


def case_byte_extremes_unused_lanes(dev):
    """Unused vector lanes do not leak zeros into 8-bit min and max reductions."""
    out = []
    for n in (5, 17, 33, 70):
        values = torch.arange(3, n + 3) * 29 % 101 + 9
        above = values.to(torch.uint8).to(dev)
        below = (-values).to(torch.int8).to(dev)
        out.append((above.amin(), above.argmin(), below.amax(), below.argmax()))
    return out


def case_uint8_wraps_before_widening(dev):
    """uint8 arithmetic wraps at each step, even when the next op widens or compares."""
    pixels = torch.tensor([0, 3, 90, 127, 200, 255] * 7, dtype=torch.uint8).to(dev)
    return (pixels * 3).int(), (pixels + 100) // 2, (pixels - 10).float(), (pixels + 60) < 60


def case_max_pool3d_window_too_large(dev):
    """A pooling window deeper than the input is an error, and the device still works afterwards."""
    x = torch.arange(2 * 2 * 5 * 6.0).reshape(1, 2, 2, 5, 6).to(dev)
    try:
        torch.nn.functional.max_pool3d(x, (3, 2, 2)).cpu()
        refused = False
    except RuntimeError:
        refused = True
    values, where = torch.nn.functional.max_pool3d(x, 2, return_indices=True)
    return refused, values, where


def case_sparse_csc_to_coo_order(dev):
    """A COO tensor made from column-major data is row-sorted after coalesce."""
    dense = torch.tensor([[0.0, 2.0, 3.0], [4.0, 0.0, 0.0], [5.0, 6.0, 0.0], [0.0, 0.0, 7.0]])
    coo = dense.to(dev).to_sparse_csc().to_sparse_coo().coalesce()
    return coo.indices(), coo.values(), coo.to_dense()
