"""The backend for ``torch.compile``.

Dynamo and AOTAutograd hand over graphs of ATen operators, with guards that they check themselves,
and cut at any branch on a tensor's value. Each graph is recorded once for each set of sizes and
then replayed in C++. So a new size costs one ordinary recording, and no compile.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import list_mode_options
from torch._ops import HigherOrderOperator
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state
from torch.utils._pytree import tree_leaves

from . import _C, _device_module

_Boxed = Callable[[list[Any]], Any]
_CONTROL_FLOW = ("scan", "while_loop", "cond")
aten = torch.ops.aten


def _devices_of(node: fx.Node, key: str = "val") -> set[str]:
    leaves = tree_leaves(node.meta.get(key))
    return {leaf.device.type for leaf in leaves if isinstance(leaf, torch.Tensor)}


def _graphs_in(module: fx.GraphModule) -> list[fx.Graph]:
    return [inner.graph for inner in module.modules() if isinstance(inner, fx.GraphModule)]


def _writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _regions_of(node: fx.Node) -> dict[fx.Node, fx.GraphModule]:
    """The functions that a loop or a branch is given."""
    module = node.graph.owning_module
    given = {n: getattr(module, str(n.target)) for n in node.all_input_nodes if n.op == "get_attr"}
    return {n: value for n, value in given.items() if isinstance(value, fx.GraphModule)}


def _is_all_on_device(region: fx.GraphModule) -> bool:
    calls = [node for node in region.graph.nodes if node.op == "call_function"]
    return all(_is_plain_call(node) and _devices_of(node) <= {"weft"} for node in calls)


def _is_plain_call(node: fx.Node) -> bool:
    """Anything else, such as a print, has to run each time."""
    if isinstance(node.target, HigherOrderOperator) and node.target.name() in _CONTROL_FLOW:
        return all(map(_is_all_on_device, _regions_of(node).values()))
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target.namespace in ("aten", "prims") and node.target is not aten._print.default
    return node.op == "call_function" and not isinstance(node.target, torch._ops.OperatorBase)


def _device_part(graph: fx.Graph) -> list[fx.Node] | None:
    """The calls that involve the device, if they can be replayed. The rest is work on the host,
    such as an optimizer's count of steps."""
    part: dict[fx.Node, None] = {}
    for node in graph.nodes:
        if node.op in ("placeholder", "get_attr", "output"):
            continue
        if not _is_plain_call(node):
            return None
        inputs = node.all_input_nodes
        if any("weft" in _devices_of(n) or n in part for n in (node, *inputs)):
            if _devices_of(node) - {"weft"} or any(_writes(n) and n not in part for n in inputs):
                return None
            part |= dict.fromkeys([*_regions_of(node), node])
    return list(part) or None


def _is_arithmetic_on_numbers(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_arithmetic_on_numbers(node.all_input_nodes[0])
    if not isinstance(node.target, torch._ops.OpOverload) or _writes(node):
        return False
    values = tree_leaves([n.meta.get("val") for n in (node, *node.all_input_nodes)])
    is_elementwise = torch.Tag.pointwise in node.target.tags or "_foreach_" in node.target.name()
    return is_elementwise and all(isinstance(v, torch.Tensor) and v.dim() == 0 for v in values)


def _with_host_arithmetic(graph: fx.Graph, part: list[fx.Node]) -> list[fx.Node]:
    """Adds what the host computes from single numbers for the device alone, such as Adam's
    corrections. There it costs no dispatch."""
    members = set(part)
    for node in reversed(graph.nodes):
        if node.users and members.issuperset(node.users) and _is_arithmetic_on_numbers(node):
            members.add(node)
    return [node for node in graph.nodes if node in members]


def _count_in_place(graph: fx.Graph) -> None:
    """Undoes the functional form of ``_foreach_add_(steps, 1)``, which is a copy for each step."""
    for node in graph.find_nodes(op="call_function", target=aten._foreach_add.Scalar):
        targets: Any = node.args[0]
        items = list(node.users)
        if [item.args[1:] for item in items] != [(i,) for i in range(len(targets))]:
            continue
        others = [[user for user in target.users if user is not node] for target in targets]
        if not all(
            len(users) == 1 and users[0].target is aten.copy_.default and users[0].args == pair
            for users, pair in zip(others, zip(targets, items, strict=True), strict=True)
        ):
            continue
        node.target = torch._foreach_add_
        for target, item, (copy,) in zip(targets, items, others, strict=True):
            for replaced in (copy, item):
                replaced.replace_all_uses_with(target)
                graph.erase_node(replaced)


def _boxed(module: fx.GraphModule) -> _Boxed:
    """It takes a list and empties it, so that arguments are freed after their last use."""
    module.graph.set_codegen(fx.graph._BoxedCodeGen())
    module.recompile()
    return module.forward


def _replayer(part: list[fx.Node], inputs: list[fx.Node], outputs: list[fx.Node]) -> _Boxed:
    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in part:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in outputs])
    module = fx.GraphModule(part[0].graph.owning_module or {}, graph)
    targets = [str(node.target) for inner in _graphs_in(module) for node in inner.nodes]
    heeds_offsets = any(word in target for target in targets for word in ("strided", "offset"))
    return _C.Replayer(_boxed(module), heeds_offsets)


def _replaying(module: fx.GraphModule, part: list[fx.Node]) -> _Boxed:
    """Replaces the device's part by one call. Writes to host tensors come after it."""
    members = set(part)
    inputs = list({n: None for node in part for n in node.all_input_nodes if n not in members})
    outputs = [node for node in part if not members.issuperset(node.users)]
    replayer = _replayer(part, inputs, outputs)

    def replay(arguments: list[Any]) -> Any:  # noqa: ANN401
        return replayer(arguments)

    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    later = []
    for node in module.graph.nodes:
        if node in members:
            continue
        if node.op == "output" or _writes(node) or not copies.keys() >= {*node.all_input_nodes}:
            later.append(node)
        else:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    # The list is a node of its own, so that nothing else holds its entries during the call.
    arguments = graph.call_function(list, (tuple(copies[node] for node in inputs),))
    results = graph.call_function(replay, (arguments,))
    for position, node in enumerate(outputs):
        copies[node] = graph.call_function(operator.getitem, (results, position))
    for node in later:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    _count_in_place(graph)
    return _boxed(fx.GraphModule(module, graph))


def _saving_draws(op: Callable[..., object], *args: object, **kwargs: object) -> object:
    return _device_module.get_rng_state(), op(*args, **kwargs)


def _repeating_draws(
    state: torch.Tensor, op: Callable[..., object], *args: object, **kwargs: object
) -> object:
    current = _C.generator_state()
    _device_module.set_rng_state(state)
    try:
        return op(*args, **kwargs)
    finally:
        _C.set_generator_state(*current)


def _use_own_generator(graph: fx.Graph) -> None:
    """Checkpointing repeats random operators, through two that know only PyTorch's own devices."""
    ours: dict[object, Callable[..., object]] = {
        run_and_save_rng_state: _saving_draws,
        run_with_rng_state: _repeating_draws,
    }
    for node in graph.nodes:
        if node.target in ours and any("weft" in _devices_of(n) for n in (node, *node.users)):
            node.target = ours[node.target]


def _compile_graph(module: fx.GraphModule, _examples: Sequence[object]) -> _Boxed:
    # The graph was traced with strides that need not be the CPU's, as the device's are.
    for view in (aten.view.default, aten._unsafe_view.default):
        for node in module.graph.find_nodes(op="call_function", target=view):
            node.target = aten.reshape.default
    part = _device_part(module.graph)
    _use_own_generator(module.graph)
    function = (
        _replaying(module, _with_host_arithmetic(module.graph, part)) if part else _boxed(module)
    )

    def run(arguments: list[Any]) -> Any:  # noqa: ANN401
        return function(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def uses_weft(module: fx.GraphModule) -> bool:
    """Whether a graph of Dynamo's, or one inside it, has a tensor on the device."""
    graphs = _graphs_in(module)
    return any("weft" in _devices_of(n, "example_value") for g in graphs for n in g.nodes)


def compile_module(
    module: fx.GraphModule,
    examples: Sequence[object],
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., Any]:
    """``mode`` and ``options`` tune Inductor's code and launches, and have nothing to tune here."""
    if mode is not None:
        list_mode_options(mode)  # It raises for one that does not exist.
    compiler = aot_autograd(
        fw_compiler=_compile_graph,
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    return compiler(module, examples)
