"""``torch.accelerator.Graph``: optimizers under it, and Transformers' decoding through it."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from .. import _C
from ._table import Original, wraps

#: Their modules keep nothing in Python from one token to the next.
_STATELESS_PACKAGES = ("torch", "torch_weft", "transformers", "peft")
#: A search that replaces the cache's tensors at each step would only pay for captures.
_MAX_CAPTURES = 2


@wraps("torch.optim.optimizer", "Optimizer._accelerator_graph_capture_health_check", since="2.13")
def refuse_host_steps(check: Original, self: Any) -> None:
    """A captured step would repeat one count of steps for ever. PyTorch refuses that on CUDA."""
    check(self)
    if torch.compiler.is_compiling() or not _C.is_capturing():
        return
    if not all(group["capturable"] for group in self.param_groups):
        raise RuntimeError(
            f"weft cannot capture a step of this {type(self).__name__}, which counts its steps on"
            " the host. Make it with capturable=True."
        )


def _is_stateless(function: object) -> bool:
    return getattr(function, "__module__", "").partition(".")[0] in _STATELESS_PACKAGES


def _has_effects_in_python(model: nn.Module) -> bool:
    """A replay runs none of the model's Python, such as the program's hooks."""
    everyones = nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks
    return any(everyones) or not all(
        _is_stateless(function)
        for module in model.modules()
        for function in (
            module.forward,
            *module._forward_hooks.values(),
            *module._forward_pre_hooks.values(),
        )
    )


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
            return self._model(**arguments)
        if self._graph is None and self._captures < _MAX_CAPTURES:
            self._capture(inputs, structure)
        if self._graph is None:
            return self._model(**arguments)
        for static, given in zip(self._inputs, inputs, strict=True):
            if isinstance(given, torch.Tensor):
                static.copy_(given)
        self._graph.replay()
        return tree_map_only(torch.Tensor, torch.clone, self._outputs)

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
            # It needs a value on the way. If the error is the model's own, its call raises it again.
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
        or _has_effects_in_python(self)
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
