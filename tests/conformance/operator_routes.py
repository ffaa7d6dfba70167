"""Writes docs/reference/operators.md, by watching how each operator in PyTorch's `op_db` runs."""

import collections
import enum
import pathlib
import textwrap
import warnings

import torch
import torch_weft as weft
from conformance import arguments_on, name_of, spread, tensors_in
from torch.testing._internal.common_methods_invocations import op_db

PAGE = pathlib.Path(__file__).parents[2] / "docs" / "reference" / "operators.md"
MOST_SAMPLES = 12
INTRODUCTION = f"""\
How each operator in PyTorch {torch.__version__.partition("+")[0]}'s `op_db` runs on the device, as
`weft.metrics()` showed for up to {MOST_SAMPLES} of its samples: forward only, and in float32 if
it has that. [Conformance](../conformance.md#what-is-left-to-the-library) lists what differs in 16
bits. The samples are small, so matrix products, convolutions and attention may appear as library
calls here; [larger ones are generated](execution.md#kinds-of-operator).

`F` is `torch.nn.functional`, and † marks an operator that takes a dearer route for some
arguments. `make conformance` writes this page.
"""


class Route(enum.IntEnum):
    """From the cheapest to the dearest."""

    NO_WORK = 0
    KERNEL = 1
    DEFERRED = 2
    AT_ONCE = 3
    REFUSED = 4


HEADINGS = {
    Route.NO_WORK: ("No work", "A view, a lazy copy or an answer from metadata."),
    Route.KERNEL: ("Generated kernel", "Recorded, and fused with its neighbours."),
    Route.DEFERRED: ("Library call", "PyTorch's CPU kernel as a node. The graph is not broken."),
    Route.AT_ONCE: ("Runs at once", "Waits for its arguments, which breaks the graph."),
    Route.REFUSED: ("Not available", "Raises `NotImplementedError`."),
}


def route_of(function, *arguments):
    weft.sync(wait=True)
    weft.reset_metrics()
    try:
        held = function(*arguments)
    except NotImplementedError:
        return Route.REFUSED
    recorded = weft.metrics()
    weft.sync(wait=True)
    del held
    finished = weft.metrics()
    if recorded.library_calls or recorded.flushes or recorded.host_reads:
        return Route.AT_ONCE
    if finished.library_calls:
        return Route.DEFERRED
    return Route.KERNEL if finished.kernels_launched else Route.NO_WORK


def is_ordinary(op, sample):
    """Eager accepts it, and it has no tensor that is empty."""
    x, args, kwargs = arguments_on("cpu", op, sample)
    try:
        result = op(x, *args, **kwargs)
    except Exception:
        return False
    return all(t.numel() > 0 for t in tensors_in((x, args, kwargs, result)))


def routes_of(op):
    """Counts the routes of the samples, in the first of these types that the operator has."""
    dtypes = [torch.float32, torch.int64, torch.bool, torch.complex64]
    dtype = next((dtype for dtype in dtypes if dtype in op.supported_dtypes("cpu")), None)
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", dtype)) if dtype else []
    samples = [sample for sample in samples if is_ordinary(op, sample)]
    return collections.Counter(
        route_of(lambda x, args, kwargs: op(x, *args, **kwargs), *arguments_on("weft", op, sample))
        for sample in spread(samples, MOST_SAMPLES)
    )


def usual_route(routes):
    """The commonest. An operator that needs a kernel for any arguments is not free."""
    usual = max(sorted(routes), key=routes.get)
    return Route.KERNEL if usual == Route.NO_WORK and Route.KERNEL in routes else usual


def page(routes_by_name):
    names = collections.defaultdict(list)
    for name, routes in sorted(routes_by_name.items(), key=lambda item: item[0].lower()):
        usual = usual_route(routes)
        names[usual].append(f"`{name}`" + ("†" if max(routes) > usual else ""))
    lines = [
        "# Operators",
        "",
        INTRODUCTION,
        "| Route | Operators | Meaning |",
        "| --- | --- | --- |",
        *(
            f"| {title} | {len(names[route])} | {text} |"
            for route, (title, text) in HEADINGS.items()
        ),
    ]
    for route, (title, _) in HEADINGS.items():
        if names[route]:
            lines += ["", f"## {title}", "", *textwrap.wrap(", ".join(names[route]), 110)]
    return "\n".join([*lines, ""])


def write_page():
    warnings.simplefilter("ignore")
    routes = collections.defaultdict(collections.Counter)
    for op in op_db:
        routes[name_of(op).replace("nn.functional.", "F.")] += routes_of(op)
    PAGE.write_text(page({name: counts for name, counts in routes.items() if counts}))


if __name__ == "__main__":
    write_page()
