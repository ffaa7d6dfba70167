"""Runs PyTorch's own databases of operators, modules and optimizers against CPU eager.

A group is a dtype, cuda_types, sparse, errors, modules or optimizers. With none, it runs them all.
"""

import argparse
import collections
import contextlib
import copy
import faulthandler
import functools
import itertools
import multiprocessing
import re
import sys
import unittest
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch_weft as weft
from conformance_exceptions import COLLIDING, EXCEPTIONS, RANDOM
from harness import assert_same, farthest_device, in_cpu_order, moved
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._pytree import tree_leaves, tree_map

import torch

DTYPES = ["float32", "float64", "bfloat16", "float16", "int64", "bool"]
WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.complex32: torch.complex64,
}
#: Counts the comparisons by kind, to show what a pass stands for.
tally = collections.Counter()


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


def plain_form(op, x, args, kwargs):
    result = op(x, *args, **kwargs)
    inputs = tensors_in((x, args, kwargs))
    return result, gradients(result, inputs), inputs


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


def compare(run, values=True):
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
    weft.sync(wait=True)
    if values:
        assert_same(actual, expected)
    else:
        assert metadata(actual) == metadata(expected)


def arguments_on(device, op, sample):
    x, args, kwargs = placed((sample.input, sample.args, sample.kwargs), device)
    # CUDA, too, wants these on the host.
    return x, sample.args if op.name == "tensor_split" else args, kwargs


def call(form, op, sample, device):
    return form(op, *arguments_on(device, op, sample))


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


def compare_form(form, op, sample):
    name = name_of(op)
    try:
        with in_cpu_order() if re.search(COLLIDING, name) else contextlib.nullcontext():
            compare(functools.partial(call, form, op, sample), values=not re.search(RANDOM, name))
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
    if re.search(RANDOM, op.name):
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


def run_group(group, only, most_samples):
    """Returns the names of the checks that failed, the number of checks, and the tally."""
    faulthandler.enable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    tally.clear()
    checks = {n: check for n, check in checks_of(group, most_samples).items() if re.search(only, n)}
    failed = []
    for name, check in checks.items():
        try:
            check()
        except Exception as error:
            failed.append(name)
            if not is_excepted(name, group):
                print(f"{group} {name}: {' '.join(str(error).split())[:600]}", flush=True)
    return failed, len(checks), dict(tally)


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
    unexpected = 0
    for group, (failed, count, counts) in zip(groups, results, strict=True):
        unexpected += sum(not is_excepted(name, group) for name in failed)
        print(
            f"{group}: {count - len(failed)} of {count} pass",
            *(f"; {n} {kind}" for kind, n in counts.items()),
            sep="",
        )
    sys.exit(unexpected > 0)


if __name__ == "__main__":
    main()
