"""Seeded random programs, compared with eager. A failure is shrunk to a short program.

    make fuzz ARGS="FIRST_SEED COUNT"

Values are small whole numbers, NaN and infinities, so that results do not depend on the order of a
sum and must be exactly eager's. A program with sizes that depend on data runs twice: as it stands,
and in `lazy_sizes`.
"""

import contextlib
import random
import re
import sys
import warnings

import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import DTYPES, assert_same, in_cpu_order

SIZES = [1, 2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8, 9, 12, 16, 17, 33]
MAX_ELEMENTS = 300_000
UNARY = [
    "-{}",
    "{}.abs()",
    "{}.relu()",
    "({} * 2)",
    "({} + 1)",
    "({} > 0)",
    "{}.clamp(-2, 3)",
    "{}.isnan()",
    "({} % 3)",
    "{}.clone()",
    "{}.contiguous()",
    "{}.sign()",
    "{}.nan_to_num(1, 2, -2)",
    "{}.abs().float().sqrt().floor()",
    "{}.float().tanh().round()",
]
BINARY = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "torch.maximum({}, {})",
    "({} <= {})",
    "({} == {})",
    "torch.where({0} > 0, {0}, {1})",
]
REDUCTIONS = ["sum", "sum", "amax", "amin", "argmax", "argmin", "any"]
WRITES = [
    "{}.copy_({})",
    "{}.add_({})",
    "{}.mul_({})",
    "{}.copy_({}.clone())",
    "{}.masked_fill_({} > 0, 2)",
]


COUNTS = r"\[\w+ > |\[[^]]*any|masked_select|nonzero|unique|bincount|repeat_interleave|sparse"


def data(seed, sizes, dtype, device):
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(-3, 4, sizes, generator=generator).to(dtype)
    if dtype.is_floating_point and seed % 5 == 0:
        rare = torch.randint(0, 60, sizes, generator=generator)
        for number, special in enumerate([torch.nan, torch.inf, -torch.inf]):
            values[rare == number] = special
    return values.to(device)


def positions(seed, sizes, limit, device):
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(0, max(limit, 1), sizes, generator=generator).to(device)
    # These are checked by a kernel, and the others by the host.
    return (values.double() * 1).long() if seed % 2 == 0 else values


def namespace(device):
    flush = weft.sync if device == "weft" else lambda: None
    return {
        "torch": torch,
        "F": F,
        "data": data,
        "positions": positions,
        "flush": flush,
        "dev": device,
    }


def tensors_of(scope):
    return {name: value for name, value in scope.items() if isinstance(value, torch.Tensor)}


def is_exact(tensor):
    """Whether products and sums of such values are still exact in every type."""
    limit = 16 if tensor.element_size() == 2 else 256
    if tensor.numel() == 0 or not tensor.is_floating_point():
        return True
    return tensor.nan_to_num(0, 0, 0).abs_().max().item() <= limit


def broadcasts_to(shape, target):
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


class Writer:
    """Writes one statement at a time, and keeps those that eager accepts."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.scope = namespace("cpu")
        self.lines = []
        self.filter_weight = self.random.choice([0, 0, 1, 8])

    def seed(self):
        return self.random.randrange(10_000)

    def fresh(self, sizes=None):
        r = self.random
        if sizes is None:
            sizes = [r.choice(SIZES) for _ in range(r.choice([0, 1, 2, 2, 3, 3, 4]))]
            if sizes and r.random() < 0.12:
                sizes[r.randrange(len(sizes))] = r.choice([0, 300, 1025, 5000])
        dtype = torch.float32 if r.random() < 0.6 else r.choice(DTYPES)
        return f"data({self.seed()}, {list(sizes)}, {dtype}, dev)"

    def pick(self):
        names = list(tensors_of(self.scope))
        name = self.random.choice(names[-3:] if self.random.random() < 0.7 else names)
        return name, self.scope[name]

    def partner(self, tensor):
        """Something that broadcasts against `tensor`: best of all, a view of the same memory."""
        r = self.random
        for _ in range(12):
            name, other = self.pick()
            text = self.view(name, other) if r.random() < 0.6 else name
            try:
                if broadcasts_to(eval(text, self.scope).shape, tensor.shape):
                    return text
            except (RuntimeError, IndexError):
                continue
        return self.fresh([size if r.random() < 0.7 else 1 for size in tensor.shape])

    def view(self, name, x):
        r = self.random
        if x.dim() == 0 or x.numel() == 0:
            return f"{name}[None]"
        dim = r.randrange(x.dim())
        size = x.shape[dim]
        start = r.randrange(size)
        factor = r.choice([n for n in range(1, 40) if x.numel() % n == 0])
        return name + r.choice(
            [
                f".permute({r.sample(range(x.dim()), x.dim())})",
                f".transpose({dim}, -1)",
                f"[{':, ' * dim}{start}::{r.choice([1, 1, 2, 3])}]",
                f".narrow({dim}, {r.randrange(2)}, {size - 1})",
                f".select({dim}, {start})",
                f".unsqueeze({dim})",
                f".reshape({factor}, -1)",
                f".reshape(-1, {factor})",
                f".flatten({dim})",
                f".diagonal({r.randint(-1, 1)}, {dim}, -1)",
                f".flip({dim})",
                f".narrow({dim}, {start}, {r.choice([0, 1, 1])})",
            ]
        )

    def window(self, name, x):
        """A pool, or a convolution, whose order in memory then spreads to what follows it."""
        r = self.random
        rank, taps, step = x.dim() - 2, r.randint(1, 3), r.choice([1, 1, 2])
        options = f"{step}, {r.randint(0, taps // 2)}"
        if x.dim() > 5 or r.random() < 0.3:
            return f"F.max_pool{min(rank, 2)}d({name}, {taps}, {options})"
        groups = r.choice([1, 1, x.shape[1]])
        sizes = [
            r.choice([17, 130]) if groups == 1 else groups,
            x.shape[1] // groups,
            *[taps] * rank,
        ]
        # The seed keeps infinities out: whether one meets the padding's zeros is not defined.
        weight = f"data({5 * self.seed() + 1}, {sizes}, {x.dtype}, dev)"
        return f"F.conv{rank}d({name}, {weight}, None, {options}, 1, {groups})"

    def mask(self, name, x):
        """It covers all dimensions, or only the first."""
        level = self.random.randint(-4, 3)
        if x.dim() < 2 or self.random.random() < 0.4:
            return f"{name} > {level}"
        return f"({name} > {level}).flatten(1).any(1)"

    def filtered(self, name, x):
        r = self.random
        counts = f"{name}.flatten().nan_to_num(0, 0, 0).long().abs().clamp(max=3)"
        return r.choice(
            [
                *[f"{name}[{self.mask(name, x)}]"] * 4,
                f"{name}.masked_select({self.partner(x)} > 0)",
                f"{name}.nonzero()",
                f"{name}.nan_to_num(0).add(0).unique(return_inverse=True, return_counts=True)"
                f"[{r.randrange(3)}]",
                f"{counts}.bincount(minlength={r.randrange(6)})",
                f"{name}.flatten().repeat_interleave({counts})",
                *self.through_sparse(name, x),
            ]
        )

    def through_sparse(self, name, x):
        r = self.random
        # A missing entry hides NaN and infinities in a product.
        finite = lambda text: f"{text}.nan_to_num(0, 0, 0)"  # noqa: E731
        rank = r.randint(1, max(x.dim(), 1))
        a = f"{name}.to_sparse({rank})"
        b = f"{self.partner(x)}.to({x.dtype}).expand_as({name}).to_sparse({rank})"
        return [
            f"({a} + {b}).to_dense()",
            f"({a} * {b}).to_dense()",
            f"({a} + {b} * 2).transpose(0, {rank - 1}).coalesce().values()",
            f"torch.sparse.sum({a}, {r.randrange(max(x.dim(), 1))}).to_dense()",
            f"torch.sparse.mm({name}.to_sparse(), {finite(name)}.t())",
        ]

    def value(self):
        r = self.random
        name, x = self.pick()
        dim = r.randrange(max(x.dim(), 1))
        size = x.shape[dim] if x.dim() else 1
        dims = r.sample(range(x.dim()), r.randint(0, x.dim()))
        each = [r.choice([0, *SIZES]) if d == dim else n for d, n in enumerate(x.shape)]
        along = f"positions({self.seed()}, [{r.choice([0, *SIZES])}], {size}, dev)"
        choices = {
            lambda: self.view(name, x): 8,
            lambda: r.choice(UNARY).format(name): 5,
            lambda: r.choice(BINARY).format(*r.sample([name, self.partner(x)], 2)): 8,
            lambda: f"{name}.{r.choice(REDUCTIONS)}({dim}, {r.random() < 0.6})": 4,
            lambda: f"{name}.{r.choice(REDUCTIONS[:4])}({dims}, True)": 2,
            lambda: f"({name} - {name}.{r.choice(REDUCTIONS[:4])}({dims}, True))": 2,
            lambda: f"{name}.cumsum({dim})": 1,
            lambda: f"{name}.to({r.choice(DTYPES[:4])})": 1,
            lambda: (
                f"{name}.unsqueeze({dim}).expand({[*x.shape[:dim], 3, *x.shape[dim:]]}).clone()"
            ): 1,
            lambda: f"({name}.unfold({dim}, {r.randint(1, 3)}, {r.randint(1, 2)}) * 1)": 1,
            lambda: (
                f"F.pad({name}, {[r.randint(-1, 3) for _ in range(r.choice([2, 4]))]}, value=1)"
            ): 2,
            lambda: f"torch.cat([{name}, {self.fresh(each)}] * {r.choice([1, 1, 2, 3])}, {dim})": 1,
            lambda: f"torch.cat([{name}, {self.partner(x)}], {dim})": 2,
            lambda: f"{name}.roll({r.randint(-5, 5)}, {dim})": 1,
            lambda: f"{name}.index_select({dim}, {along})": 1,
            lambda: f"{name}[{':, ' * dim}{along}]": 1,
            lambda: f"{name}.gather({dim}, positions({self.seed()}, {each}, {size}, dev))": 1,
            lambda: f"({name} @ {name}.mT)": 1,
            lambda: (
                f"({name} @ data({self.seed()}, [{x.shape[-1]}, 70], {x.dtype}, dev))"
                if x.dim()
                else name
            ): 1,
            lambda: self.window(name, x) if x.dim() >= 3 and x.numel() > 0 else name: 4,
            lambda: f"{name}.sort({dim}, stable=True)[0]" if x.dim() else name: 0.3,
            self.fresh: 1,
            lambda: self.filtered(name, x): self.filter_weight,
        }
        return r.choices(list(choices), list(choices.values()))[0]()

    def effect(self):
        r = self.random
        name, x = self.pick()
        if r.random() < 0.5:
            name = self.view(name, x)
            x = eval(name, self.scope)
        dim = r.randrange(max(x.dim(), 1))
        size = x.shape[dim] if x.dim() else 1
        # Eager's result is undefined if an operand overlaps the target in a way that it cannot see.
        source = f"({self.partner(x)} * 1)"
        like = f"{source}.to({x.dtype}).expand({list(x.shape)})"
        count = r.choice([size, size, size // 2, 0])
        along = f"positions({self.seed()}, [{count}], {size}, dev)"
        corner = [r.choice([n] * 6 + [n // 2, 0]) for n in x.shape]
        each = f"positions({self.seed()}, {corner}, {size}, dev)"
        if r.random() < self.filter_weight / 20:
            mask = self.mask(name, x)
            return f"{name}[{mask}] = {r.choice(['1', f'{name}[{mask}].flip(0) * 2'])}"
        return r.choice(
            [
                *(write.format(name, source) for write in WRITES),
                f"{name}.fill_({r.randint(0, 3)})",
                f"{name}.index_add_({dim}, {along}, {like}.narrow({dim}, 0, {count}))",
                f"{name}.scatter_add_({dim}, {each}, {like})",
                f"{name}.scatter_({dim}, {each}, {like})",
            ]
        )

    def statement(self):
        names = list(tensors_of(self.scope))
        kind = self.random.random()
        if not names:
            return f"v{len(self.lines)} = {self.fresh()}"
        if kind < 0.04:
            return "flush()"
        if kind < 0.12 and len(names) > 1:
            return f"del {self.random.choice(names[:-1])}"
        return self.effect() if kind < 0.32 else f"v{len(self.lines)} = {self.value()}"

    def write(self):
        for _ in range(self.random.randint(5, 45)):
            try:
                line = self.statement()
                exec(line, self.scope)
            except (RuntimeError, IndexError, ValueError, TypeError):
                continue
            # Only what is new, or has been written to.
            changed = [
                t for t in tensors_of(self.scope).values() if getattr(t, "seen", None) != t._version
            ]
            for tensor in changed:
                tensor.seen = tensor._version
            if all(t.numel() <= MAX_ELEMENTS and is_exact(t) for t in changed):
                self.lines.append(line)
            else:
                self.scope = run(self.lines, "cpu")
        # What is dropped need not reach memory, and so can fuse.
        names = list(tensors_of(self.scope))[:-1]
        return self.lines + [f"del {name}" for name in names if self.random.random() < 0.75]


def run(lines, device, region=contextlib.nullcontext):
    scope = namespace(device)
    with region():
        exec("\n".join(lines), scope)
    return scope


def difference(lines):
    """What weft gets wrong, if eager accepts the program."""
    try:
        expected = tensors_of(run(lines, "cpu"))
    except (RuntimeError, IndexError, NameError):
        return None
    counts = any(re.search(COUNTS, line) for line in lines)
    for region in [contextlib.nullcontext, *([weft.lazy_sizes] if counts else [])]:
        try:
            actual = tensors_of(run(lines, "weft", region))
            weft.sync(wait=True)
            assert_same(actual, expected, rtol=0, atol=0)
        except (AssertionError, RuntimeError, IndexError) as error:
            return f"{error!r} in {region.__name__}"
    return None


def shrink(lines, fails):
    for at in reversed(range(len(lines))):
        name = lines[at].partition(" = ")[0]
        shorter = [line for i, line in enumerate(lines) if i != at and line != f"del {name}"]
        if fails(shorter):
            return shrink(shorter, fails)
    return lines


@in_cpu_order()
def failure(seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        lines = Writer(seed).write()
        if difference(lines) is None:
            return None
        lines = shrink(lines, difference)
        return "\n".join([f"# seed {seed}", *lines, f"# {difference(lines)}"])


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    failures = 0
    for report in filter(None, map(failure, range(first, first + count))):
        failures += 1
        print(report, end="\n\n", flush=True)
    print(f"{count - failures} of {count} programs agree with eager\n{weft.metrics()}")
    sys.exit(failures > 0)
