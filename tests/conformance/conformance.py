"""Runs PyTorch's own databases of operators, modules and optimizers against CPU eager.

A group is a dtype, cuda_types, sparse, errors, modules or optimizers. With none, it runs them all.
"""

import argparse
import collections
import contextlib
import contextvars
import copy
import faulthandler
import functools
import io
import itertools
import multiprocessing
import re
import sys
import unittest
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch
import torch_weft as weft
from conformance_exceptions import COLLIDING, EXCEPTIONS, RANDOM, TILED, UNINITIALISED
from harness import (
    ON_GPU,
    ON_PJRT,
    PRODUCTS,
    assert_same,
    counting,
    farthest_device,
    in_cpu_order,
    moved,
    without_size_thresholds,
)
from torch.testing._comparison import default_tolerances
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DTYPES = ["float32", "float64", "bfloat16", "float16", "int64", "bool"]
WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.complex32: torch.complex64,
}
#: Counts the comparisons by kind, to show what a pass stands for.
tally = collections.Counter()
is_judging_tiles = contextvars.ContextVar("is_judging_tiles", default=False)


def name_of(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def placed(tree, device):
    """A copy on `device`, in which a tensor that appears twice is still one tensor."""
    copies = {id(t): moved(t, device) for t in tensors_in(tree)}
    names_cpu = lambda leaf: isinstance(leaf, str | torch.device) and str(leaf) == "cpu"  # noqa: E731
    return tree_map(lambda leaf: device if names_cpu(leaf) else copies.get(id(leaf), leaf), tree)


def gradients(outputs, inputs, seed_type=None):
    outputs = [t for t in tensors_in(outputs) if t.requires_grad]
    inputs = [t for t in tensors_in(inputs) if t.requires_grad]
    if not outputs or not inputs:
        return []
    generator = torch.Generator().manual_seed(0)
    seeds = [
        torch.randn(t.shape, generator=generator).to(seed_type or t.dtype).to(t) for t in outputs
    ]
    seeds = [
        seed.sparse_mask(t.detach().coalesce()) if t.is_sparse else seed
        for seed, t in zip(seeds, outputs, strict=True)
    ]
    return torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)


def plain_form(op, x, args, kwargs, seed_type=None):
    result = op(x, *args, **kwargs)
    inputs = tensors_in((x, args, kwargs))
    return result, gradients(result, inputs, seed_type), inputs


@torch.no_grad()
def in_place_form(op, x, args, kwargs):
    return op.inplace_variant(x, *args, **kwargs), x


@torch.no_grad()
def out_form(op, x, args, kwargs, like=lambda t: t.new_empty(0)):
    out = tree_map(like, op(x, *args, **kwargs))
    op(x, *args, **kwargs, out=tuple(out) if isinstance(out, tuple) else out)
    return out


def strided_out_form(op, x, args, kwargs):
    return out_form(op, x, args, kwargs, lambda t: t.new_zeros((*t.shape, 2))[..., 1])


def metadata(tree):
    return [(t.shape, t.dtype) for t in tensors_in(tree)]


def error_of(run, device):
    try:
        run(device)
        weft.sync(wait=True)
    except Exception as error:
        return type(error)
    return None


def is_inexact(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def assert_as_accurate(actual, expected, exact):
    """A sum in another order may differ from eager's by a few times eager's own error."""
    for ours, theirs, truth in zip(*map(tensors_in, (actual, expected, exact)), strict=True):
        rtol, atol = default_tolerances(theirs)
        if is_inexact(theirs) and theirs.numel() > 0:
            atol += 4 * (theirs.to(truth.dtype) - truth).abs().nan_to_num(0, 0).max().item()
        assert_same(ours, theirs, rtol=rtol, atol=atol)


def compare(run, values=True, run_in_doubles=None):
    """Where eager refuses, the device must raise an error of the same type."""
    try:
        expected = run("cpu")
    except Exception as error:
        tally["refused by both"] += 1
        ours = error_of(run, farthest_device())
        assert ours is type(error), f"{ours} where eager raises {error!r}"
        return
    tally["compared"] += 1
    actual = run(farthest_device())
    assert {str(t.device) for t in tensors_in(actual)} <= {farthest_device(), "cpu"}
    if is_judging_tiles.get():
        tally["with tiles"] += "tiled kernel" in str(weft.explain(file=io.StringIO()))
    weft.sync(wait=True)
    if not values:
        assert metadata(actual) == metadata(expected)
        return
    try:
        assert_same(actual, expected)
    except AssertionError:
        if run_in_doubles is None:
            raise
        tally["judged by float64"] += 1
        assert_as_accurate(actual, expected, run_in_doubles())


def arguments_on(device, op, sample):
    x, args, kwargs = placed((sample.input, sample.args, sample.kwargs), device)
    # CUDA, too, wants these on the host.
    return x, sample.args if op.name == "tensor_split" else args, kwargs


def call(form, op, sample, device):
    return form(op, *arguments_on(device, op, sample))


def call_in_doubles(form, op, sample):
    arguments = arguments_on("cpu", op, sample)
    if form is plain_form:
        form = functools.partial(form, seed_type=tensors_in(arguments)[0].dtype)
    doubles = {
        id(t): t.detach()
        .to(torch.promote_types(t.dtype, torch.float64))
        .requires_grad_(t.requires_grad)
        for t in tensors_in(arguments)
        if is_inexact(t)
    }
    return form(op, *tree_map(lambda leaf: doubles.get(id(leaf), leaf), arguments))


def honours_strides(op, sample):
    """A few of eager's kernels, such as gelu's, write to an `out=` tensor as if it were dense."""
    try:
        results = [call(form, op, sample, "cpu") for form in (out_form, strided_out_form)]
        torch.testing.assert_close(*results, equal_nan=True)
    except Exception:
        return False
    return True


def spread(samples, most):
    """At most so many, evenly spaced."""
    return samples[:: -(-len(samples) // most)] if most and samples else samples


def describe(sample):
    brief = lambda t: f"{t.dtype}{list(t.shape)}" if isinstance(t, torch.Tensor) else t  # noqa: E731
    return str(tree_map(brief, (sample.input, sample.args, sample.kwargs))).replace("torch.", "")


class DrawWatcher(TorchDispatchMode):
    """Looks around each operator, since op_db puts the generator back after a sample."""

    def __init__(self, generator_state):
        super().__init__()
        self.generator_state, self.has_drawn = generator_state, False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        before = self.generator_state()
        result = operator(*args, **kwargs or {})
        self.has_drawn |= not torch.equal(self.generator_state(), before)
        return result


def draws(op, arguments, generator_state=torch.get_rng_state):
    x, args, kwargs = arguments
    with DrawWatcher(generator_state) as watcher, contextlib.suppress(RuntimeError):
        op(x, *args, **kwargs)
    return watcher.has_drawn


def has_fixed_values(op, sample):
    if name_of(op) in RANDOM:
        return not draws(op, tree_map(widened, arguments_on("cpu", op, sample)))
    return name_of(op) not in UNINITIALISED


def compare_form(form, op, sample):
    # Attention is generated at any size, and on a plugin so is every product.
    has_tiles = is_judging_tiles.get() or "attention" in op.name
    has_tiles |= ON_PJRT and name_of(op) in TILED
    in_doubles = functools.partial(call_in_doubles, form, op, sample) if has_tiles else None
    try:
        with in_cpu_order() if re.search(COLLIDING, name_of(op)) else contextlib.nullcontext():
            compare(
                functools.partial(call, form, op, sample), has_fixed_values(op, sample), in_doubles
            )
    except Exception as error:
        raise AssertionError(f"{form.__name__} of {describe(sample)}: {error!r}") from error


def check_operator(op, dtype, most_samples=None):
    torch.manual_seed(0)
    differentiable = (
        op.supports_autograd
        and dtype.is_floating_point
        and dtype in op.supported_backward_dtypes("cpu")
    )
    samples = spread(
        list(op.sample_inputs("cpu", dtype, requires_grad=differentiable)), most_samples
    )
    is_dense = lambda s: all(t.layout == torch.strided for t in tensors_in((s.input, s.args)))  # noqa: E731
    strided = [s.noncontiguous() for s in samples if is_dense(s) and "as_strided" not in op.name]
    forms = [plain_form]
    forms += [in_place_form] if op.inplace_variant else []
    forms += [out_form] if op.supports_out else []
    cases = [*itertools.product(forms, samples), *((plain_form, s) for s in strided)]
    if op.supports_out:
        cases += [(strided_out_form, s) for s in spread(samples, 2) if honours_strides(op, s)]
    for form, sample in cases:
        tally["with an empty input"] += any(
            t.numel() == 0 for t in tensors_in((sample.input, sample.args))
        )
        compare_form(form, op, sample)


def sparse_samples(op, dtype):
    """The operator's own, or else its dense ones, made sparse."""
    try:
        samples = list(op.sample_inputs_sparse(torch.sparse_coo, "cpu", dtype))
    except (NotImplementedError, unittest.SkipTest):
        samples = [s for s in op.sample_inputs("cpu", dtype) if isinstance(s.input, torch.Tensor)]
    for sample in samples:
        sample.input = (
            sample.input.detach().to_sparse()
            if not sample.input.is_sparse
            else sample.input.detach()
        )
        sample.input.requires_grad_(op.supports_autograd and dtype.is_floating_point)
    return samples


def check_sparse_operator(op, dtype, most_samples=None):
    torch.manual_seed(0)
    samples = sparse_samples(op, dtype)
    forms = [plain_form, *([in_place_form] if op.inplace_variant else [])]
    for form, sample in itertools.product(forms, spread(samples, most_samples)):
        compare_form(form, op, sample)


def cuda_types_of(op):
    """Those that CUDA has for an operator and the CPU lacks."""
    on_cpu = set(op.supported_dtypes("cpu"))
    is_portable = on_cpu and "jiterator" not in op.name
    return sorted(set(op.supported_dtypes("cuda")) - on_cpu, key=str) if is_portable else []


def widened(leaf):
    """An argument of a type that the CPU may lack, in one that it has."""
    if isinstance(leaf, torch.dtype):
        return WIDER.get(leaf, leaf)
    if not isinstance(leaf, torch.Tensor) or leaf.dtype not in WIDER:
        return leaf
    return leaf.detach().to(WIDER[leaf.dtype]).requires_grad_(leaf.requires_grad)


def wide_reference(op, dtype):
    """The operator, on widened arguments."""
    if op.name in ("nansum", "nanmean"):

        def reduce(x, *args, **kwargs):
            kept = functools.partial(torch.sum, **kwargs) if kwargs or args else torch.sum
            total = kept(x.masked_fill(x.isnan(), 0), *args)
            return total if op.name == "nansum" else total / kept(~x.isnan(), *args)

        return reduce
    if op.name == "histc":
        return lambda x, *args, **kwargs: op(x.double(), *args, **kwargs).to(dtype)
    if dtype == torch.bool:
        narrow = (lambda t: t.bool()) if op.name == "abs" else (lambda t: t)
        return lambda x, *args, **kwargs: narrow(op(x.byte(), *args, **kwargs))
    return op


def assert_rounded(actual, expected):
    """A 16-bit result is held to the wide one, at the tolerance of its own type."""
    for ours, theirs in zip(tensors_in(actual), tensors_in(expected), strict=True):
        assert widened(ours.dtype) == theirs.dtype
        torch.testing.assert_close(ours.cpu(), theirs.to(ours.dtype), equal_nan=True)


def compare_with_wider_type(op, dtype, sample):
    tally["compared with a wider type"] += 1
    reference, wide = wide_reference(op, dtype), tree_map(widened, arguments_on("cpu", op, sample))
    expected = reference(wide[0], *wide[1], **wide[2])
    result, grads, inputs = call(plain_form, op, sample, farthest_device())
    given = {t.dtype for t in inputs} | {sample.kwargs.get("dtype")}
    if dtype in WIDER and not given & set(WIDER.values()):
        assert result.dtype in WIDER
    assert metadata(grads) == metadata([t for t in inputs if t.requires_grad and grads])
    if not has_fixed_values(op, sample):
        assert result.shape == expected.shape
        return
    assert_rounded(result, expected)
    # In complex32, a gradient's formula rounds after each of several operators.
    if dtype != torch.complex32:
        assert_rounded(grads, gradients(expected, wide, seed_type=result.dtype))
    if op.supports_out:
        out = out_form(op, *wide) if reference is op else expected
        assert_rounded(call(out_form, op, sample, farthest_device()), out)
    if op.inplace_variant and metadata(result) == metadata(sample.input):
        assert_rounded(call(in_place_form, op, sample, farthest_device())[1], expected)


def check_cuda_type(op, dtype, most_samples=None):
    """Here the device must not raise where eager does."""
    torch.manual_seed(0)
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cuda")
    differentiable &= dtype.is_floating_point or dtype.is_complex
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=differentiable))
    for sample in spread(samples, most_samples):
        if error_of(functools.partial(call, plain_form, op, sample), "cpu"):
            compare_with_wider_type(op, dtype, sample)
        else:
            compare_form(plain_form, op, sample)


def check_errors(op):
    for case in op.error_inputs("cpu") if op.error_inputs_func else []:
        run = functools.partial(call, plain_form, op, case.sample_input)
        errors = [error_of(run, device) for device in ("cpu", farthest_device())]
        assert errors[0] in (None, errors[1]), f"{errors} for {case.error_regex}"


def check_module(info, most_samples=None):
    def run(module, given, device):
        module = copy.deepcopy(module).to(device)
        args, kwargs = placed((given.args, given.kwargs), device)
        result = module(*args, **kwargs)
        return (
            result,
            gradients(result, (args, kwargs, list(module.parameters()))),
            list(module.buffers()),
        )

    for training in (True, False):
        torch.manual_seed(0)
        # In doubles, so that the default tolerance tells a mistake from a deep module's rounding.
        cases = info.module_inputs_func(
            info, device="cpu", dtype=torch.float64, requires_grad=True, training=training
        )
        for case in cases[:most_samples]:
            made = case.constructor_input
            module = info.module_cls(*made.args, **made.kwargs).double().train(training)
            for lazy in [
                m for m in module.modules() if isinstance(m, torch.nn.modules.lazy.LazyModuleMixin)
            ]:
                lazy(*case.forward_input.args)
            drops = training and re.search(r"Dropout\w*\(p=0\.[0-9]*[1-9]|RReLU", repr(module))
            is_random = bool(drops) or "Fractional" in info.name
            compare(functools.partial(run, module, case.forward_input), values=not is_random)


def check_optimizer(info):
    def run(options, device):
        torch.manual_seed(0)
        weights = [
            torch.randn(size, dtype=torch.float64).to(device).requires_grad_()
            for size in [(5, 7), (7, 3)]
        ]
        optimizer = info.optim_cls(weights, **copy.deepcopy(options))

        def closure():
            optimizer.zero_grad()
            loss = (weights[0].tanh() @ weights[1]).square().mean()
            loss.backward()
            return loss

        for _ in range(4):
            optimizer.step(closure)
        return weights

    for case in info.optim_inputs_func(device="cpu"):
        for mode in (
            {},
            *({name: True} for name in info.supported_impls if name != "differentiable"),
        ):
            compare(functools.partial(run, case.kwargs | mode))


def operators_for(dtype):
    """The jiterator's operators claim the CPU, but run only on CUDA."""
    return [
        op for op in op_db if dtype in op.supported_dtypes("cpu") and "jiterator" not in op.name
    ]


def is_excepted(name, group):
    return any(name in names and group in groups for names, groups, _ in EXCEPTIONS)


def checks_of(group, most_samples=None):
    if group == "modules":
        return {
            info.name: functools.partial(check_module, info, most_samples) for info in module_db
        }
    if group == "optimizers":
        return {info.name: functools.partial(check_optimizer, info) for info in optim_db}
    if group == "sparse":
        return {
            f"{name_of(op)}-{str(dtype)[6:]}": functools.partial(
                check_sparse_operator, op, dtype, most_samples
            )
            for dtype in (torch.float32, torch.float64, torch.int64)
            for op in operators_for(dtype)
            if op.supports_sparse
        }
    if group == "cuda_types":
        return {
            f"{name_of(op)}-{str(dtype)[6:]}": functools.partial(
                check_cuda_type, op, dtype, most_samples
            )
            for op in op_db
            for dtype in cuda_types_of(op)
        }
    if group == "errors":
        return {
            name_of(op): functools.partial(check_errors, op) for op in op_db if op.error_inputs_func
        }
    dtype = getattr(torch, group)
    return {
        name_of(op): functools.partial(check_operator, op, dtype, most_samples)
        for op in operators_for(dtype)
    }


@contextlib.contextmanager
def judging_tiles():
    token = is_judging_tiles.set(True)
    try:
        with without_size_thresholds():
            yield
    finally:
        is_judging_tiles.reset(token)


def count_products(calls):
    return sum(runs for name, runs in calls.items() if name in PRODUCTS)


def run_checks(title, checks):
    """Returns the library calls of each check that passed."""
    tally.clear()
    calls = {}
    for name, check in checks.items():
        try:
            with counting() as counts:
                check()
            calls[name] = counts.library_calls
        except Exception as error:
            print(f"{title} {name}: {' '.join(str(error).split())[:600]}", flush=True)
    kinds = (f"; {count} {kind}" for kind, count in tally.items())
    print(f"{title}: {len(calls)} of {len(checks)} pass", *kinds, sep="", flush=True)
    return calls


def run_group(group, only, most_samples):
    """Returns whether all passed, as they are and then with the size thresholds at zero."""
    faulthandler.enable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    checks = {
        name: check
        for name, check in checks_of(group, most_samples).items()
        if re.search(only, name) and not is_excepted(name, group)
    }
    for names, groups, reason in EXCEPTIONS:
        if group in groups:
            print(f"{group} leaves out {', '.join(sorted(names))}: {reason}")
    calls = run_checks(group, checks)
    if ON_GPU or ON_PJRT:
        print(f"{group}: {sum(not made for made in calls.values())} make no library call")
        return len(calls) == len(checks)
    # The thresholds decide nothing but whether these are called.
    again = {name: checks[name] for name in calls if count_products(calls[name])}
    with judging_tiles():
        at_zero = run_checks(f"{group} at thresholds of zero", again)
    free, free_at_zero = (sum(not made for made in run.values()) for run in (calls, at_zero))
    print(f"{group}: {free} make no library call, and {free + free_at_zero} at thresholds of zero")
    rerouted = {name for name in at_zero if at_zero[name] != calls[name]}
    unlisted = rerouted - TILED if group == "float32" else set()
    if unlisted:
        print(f"{group}: TILED lacks {sorted(unlisted)}")
    return len(calls) == len(checks) and len(at_zero) == len(again) and not unlisted


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP")
    parser.add_argument("--only", default="", metavar="REGEX", help="check the names that match")
    parser.add_argument("--samples", type=int, help="at most this many for each operator or module")
    options = parser.parse_args()
    groups = options.groups or [*DTYPES, "cuda_types", "sparse", "errors", "modules", "optimizers"]
    run = functools.partial(run_group, only=options.only, most_samples=options.samples)
    if len(groups) == 1:
        results = [run(groups[0])]
    else:
        # Unlike multiprocessing's pool, this one raises when a worker dies.
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            results = list(pool.map(run, groups))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
