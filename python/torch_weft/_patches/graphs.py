"""``torch.accelerator.Graph``: optimizers under it, and Transformers' decoding through it."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from .. import _C
from ._table import Original, wraps

#: Their code keeps nothing in Python from one token to the next.
_STATELESS_PACKAGES = {
    *("torch", "torch_weft", "torchao"),
    *("transformers", "peft", "huggingface_hub", "kernels", "packaging"),
    *sys.stdlib_module_names,
}
#: A search that replaces the cache's tensors at each step would only pay for captures.
_MAX_CAPTURES = 2


@wraps("torch.optim.optimizer", "Optimizer._accelerator_graph_capture_health_check", since="2.13")
def refuse_host_steps(check: Original, self: Any) -> None:
    """A captured step would repeat one count of steps for ever. PyTorch refuses that on CUDA."""
    check(self)
    if torch.compiler.is_compiling() or not _C.is_capturing():
        return
    if not all(group.get("capturable", True) for group in self.param_groups):
        raise RuntimeError(
            f"weft cannot capture a step of this {type(self).__name__}, which counts its steps on"
            " the host. Make it with capturable=True."
        )


@wraps("torch.optim.adagrad", "adagrad", since="2.13")
def refuse_host_decay(step: Original, *args: Any, **kwargs: Any) -> None:
    """Adagrad has no such check, and decays its learning rate by a count on the host."""
    if kwargs["lr_decay"] and not torch.compiler.is_compiling() and _C.is_capturing():
        raise RuntimeError("weft cannot capture a step of Adagrad with lr_decay.")
    step(*args, **kwargs)


@wraps("transformers.utils.import_utils", "is_cuda_stream_capturing", since="5.27")
def report_capture(is_capturing: Original) -> Any:
    """Models read their masks for short cuts, unless one of a few devices is capturing."""
    return is_capturing() or (not torch.compiler.is_compiling() and _C.is_capturing())


def _is_stateless(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in _STATELESS_PACKAGES


def _has_own_hooks(model: nn.Module) -> bool:
    """A hook that is not written in Python would escape `_Decoder`'s watch."""
    module = nn.modules.module
    tables = [module._global_forward_hooks, module._global_forward_pre_hooks]
    tables += [
        t for each in model.modules() for t in (each._forward_hooks, each._forward_pre_hooks)
    ]
    hooks = (hook for table in tables for hook in table.values())
    return not all(_is_stateless(getattr(hook, "__module__", None)) for hook in hooks)


def _tensors_of(cache: Any) -> list[torch.Tensor | None] | None:
    """None, unless all of a cache's state is in tensors that it writes in place."""
    caches = sys.modules["transformers.cache_utils"]
    if type(cache) is not caches.StaticCache or getattr(cache, "offloading", False):
        return None
    if any(type(layer) is not caches.StaticLayer for layer in cache.layers):
        return None
    names = ("keys", "values", "cumulative_length")
    return [getattr(layer, name, None) for layer in cache.layers for name in names]


class _Decoder:
    """A model's call, for one `generate`. It replays a call that is like the two before it."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._signature: object = None
        #: What the signature names by identity, which must not be reused.
        self._held: object = None
        self._captures = 0
        self._graph: Any = None
        self._inputs: list[Any] = []
        self._outputs: object = None

    def __call__(self, **arguments: Any) -> Any:
        inputs, structure = tree_flatten(arguments)
        states = [tensor for each in inputs for tensor in _tensors_of(each) or ()]
        signature = structure, [*map(self._describe, inputs), *map(id, states)]
        if signature != self._signature or not states:
            self._signature, self._held, self._graph = signature, (inputs, states), None
            return self._call_and_watch(arguments)
        if self._graph is None and self._captures < _MAX_CAPTURES:
            self._capture(inputs, structure)
        if self._graph is None:
            return self._model(**arguments)
        for static, given in zip(self._inputs, inputs, strict=True):
            if isinstance(given, torch.Tensor):
                static.copy_(given)
        self._graph.replay()
        return tree_map_only(torch.Tensor, torch.clone, self._outputs)

    def _call_and_watch(self, arguments: dict[str, Any]) -> Any:
        """A replay runs no Python, so a call that runs any of the program's own rules it out."""

        def watch(frame: FrameType, _event: str, _argument: object) -> None:
            modules.add(frame.f_globals.get("__name__"))

        if self._captures == _MAX_CAPTURES:
            return self._model(**arguments)
        modules: set[object] = set()
        outer = sys.gettrace()
        sys.settrace(watch)
        try:
            return self._model(**arguments)
        finally:
            sys.settrace(outer)
            if not all(map(_is_stateless, modules)):
                self._captures = _MAX_CAPTURES

    @staticmethod
    def _describe(value: object) -> object:
        if isinstance(value, torch.Tensor):
            # A host tensor would be captured as a constant, so none is like another.
            return (value.shape, value.dtype, value.device) if not value.is_cpu else object()
        return value if isinstance(value, int | float | str) else id(value)

    def _capture(self, inputs: list[Any], structure: Any) -> None:
        self._captures += 1
        self._inputs = tree_map_only(torch.Tensor, torch.empty_like, inputs)
        graph = torch.accelerator.Graph()  # type: ignore[attr-defined, unused-ignore]
        graph.capture_begin()
        try:
            self._outputs = self._model(**tree_unflatten(self._inputs, structure))
            graph.capture_end()
        except RuntimeError:
            # It needs a value on the way. An error of the model's own comes again from its call.
            self._captures = _MAX_CAPTURES
        else:
            self._graph = graph
        finally:
            if self._graph is None:
                graph.reset()


@wraps(
    "transformers.generation.utils", "GenerationMixin._valid_auto_compile_criteria", since="5.27"
)
def replay_decoding(
    is_compiled: Original, self: Any, model_kwargs: dict[str, Any], generation_config: Any
) -> bool:
    """With a static cache, `generate` saves each token's Python only on a fixed list of devices."""
    config = generation_config.compile_config
    cache = model_kwargs.get("cache", model_kwargs.get("past_key_values"))
    if (
        self.device.type != "weft"
        or generation_config.disable_compile
        or getattr(config, "_compile_all_devices", False)
        or not (hasattr(torch.accelerator, "Graph") and self._can_compile_fullgraph)
        or not _tensors_of(cache)
        or torch._C._len_torch_dispatch_stack() > 0
        or _C.has_debug_modes()
        or _has_own_hooks(self)
        or sys.gettrace() is not None
    ):
        return bool(is_compiled(self, model_kwargs, generation_config))
    # This copy of the configuration is `generate`'s own, and it hands this part on at once.
    generation_config.compile_config = type(self._default_compile_config())()
    generation_config.compile_config.weft_replays = True
    return True


@wraps("transformers.modeling_utils", "PreTrainedModel.get_compiled_call", since="5.27")
def decode_without_dynamo(compiled: Original, self: Any, compile_config: Any) -> Callable[..., Any]:
    """Dynamo would take many seconds to trace a model that a capture records in milliseconds."""
    if getattr(compile_config, "weft_replays", False):
        return _Decoder(self)
    return compiled(self, compile_config)  # type: ignore[no-any-return]
