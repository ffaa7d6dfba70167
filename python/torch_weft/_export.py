"""Records one call as a StableHLO module."""

import contextlib
import json
import os
import pathlib
import struct
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from . import _C

_REFUSAL = "weft cannot capture this work: "
_OWN_FOLDERS = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, __file__))
_SAFETENSORS_TYPES = {
    torch.bool: "BOOL",
    torch.bfloat16: "BF16",
    **{getattr(torch, f"float{bits}"): f"F{bits}" for bits in (16, 32, 64)},
    **{getattr(torch, f"int{bits}"): f"I{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"U{bits}" for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True, repr=False)
class Exported:
    """A StableHLO module as ``text``, whose ``main`` takes the ``weights`` and then the inputs.

    The weights are on the host, and ``names`` has one for each.
    """

    text: str
    weights: tuple[torch.Tensor, ...]
    names: tuple[str, ...]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes ``module.mlir`` and ``weights.safetensors``, whose metadata gives the order."""
        path = pathlib.Path(folder)
        path.mkdir(parents=True, exist_ok=True)
        (path / "module.mlir").write_text(self.text, encoding="utf-8")
        # The widest come first, so that each is aligned.
        entries = sorted(zip(self.names, self.weights, strict=True), key=lambda e: -e[1].itemsize)
        header: dict[str, object] = {"__metadata__": {"order": json.dumps(self.names)}}
        end = 0
        for name, weight in entries:
            header[name] = {
                "dtype": _SAFETENSORS_TYPES[weight.dtype],
                "shape": weight.shape,
                "data_offsets": [end, end := end + weight.nbytes],
            }
        encoded = json.dumps(header).encode()
        encoded += b" " * (-len(encoded) % 8)
        with open(path / "weights.safetensors", "wb") as file:
            file.write(struct.pack("<Q", len(encoded)) + encoded)
            file.flush()
            for _, weight in entries:
                weight.untyped_storage()._write_file(file, True, False, 1)

    def __repr__(self) -> str:
        return f"<Exported module of {self.text.count(chr(10))} lines, {len(self.weights)} weights>"


def _state_of(module: nn.Module) -> dict[str, torch.Tensor]:
    return dict([*module.named_parameters(), *module.named_buffers()])


@contextlib.contextmanager
def _without_effects(owner: nn.Module) -> Iterator[None]:
    """Puts back the attributes of the modules that run, since a recorded tensor has no value."""
    tables: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}
    thread, draws = threading.get_ident(), torch.get_rng_state()

    def remember(module: nn.Module, *_: object) -> None:
        if not torch.compiler.is_compiling() and threading.get_ident() == thread:
            for table in (vars(module), module._buffers, module._parameters):
                tables.setdefault(id(table), (table, dict(table)))

    for module in owner.modules():
        remember(module)
    try:
        with register_module_forward_pre_hook(remember):
            yield
        if not torch.equal(torch.get_rng_state(), draws):
            raise RuntimeError(f"{_REFUSAL}it draws random numbers on the host")
        for table, before in tables.values():
            for name, old in before.items() if "_buffers" not in before else ():
                if old is not None and table.get(name) is not old:
                    raise RuntimeError(f"{_REFUSAL}it assigns to the buffer or parameter {name!r}")
    finally:
        for table, before in tables.values():
            table.clear()
            table.update(before)


def _fields_of(record: Any) -> list[object]:  # noqa: ANN401
    return [getattr(record, field.name, None) for field in fields(record)]


def _tensor_places(leaves: Sequence[object]) -> list[int]:
    for leaf in filter(is_dataclass, leaves):
        if any(isinstance(field, torch.Tensor) for field in tree_leaves(_fields_of(leaf))):
            raise TypeError(
                f"export cannot see into a {type(leaf).__name__}; use a tuple or a dict, "
                "or call torch.export.register_dataclass"
            )
    return [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]


def _refusal(error: RuntimeError) -> RuntimeError:
    frames = traceback.extract_tb(error.__traceback__)
    places = [frame for frame in frames if not frame.filename.startswith(_OWN_FOLDERS)]
    # With none, it is one of PyTorch's own modules or the results that are to blame.
    place = places[-1] if places else traceback.extract_stack(sys._getframe(2))[-1]
    reason = str(error).partition(_REFUSAL)[2].partition("\n")[0]
    return RuntimeError(f"weft cannot export {place.filename}:{place.lineno}, because {reason}")


def export(fn: Callable[..., Any], *inputs: object) -> Exported:
    """Records ``fn(*inputs)`` without gradients, and runs nothing. It needs no PJRT plugin.

    The tensors among the inputs, and then among the results, become those of ``main`` in order.
    Any other tensor that it reads becomes a weight, and all else is fixed as it is now. Inputs, and
    a module's parameters and buffers, may be on the host.
    """
    if not callable(fn):
        raise TypeError(f"export takes a function or a module, not {type(fn).__name__}")
    leaves, structure = tree_flatten(inputs)
    places = _tensor_places(leaves)
    found = getattr(fn, "__self__", fn)
    owner = found if isinstance(found, nn.Module) else nn.Module()
    state = _state_of(owner)
    moved = {name: t.detach().to("weft") for name, t in state.items() if t.is_cpu}
    known = state | moved

    def call(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        for place, tensor in zip(places, tensors, strict=True):
            leaves[place] = tensor
        with _reparametrize_module(owner, moved, tie_weights=True), _without_effects(owner):
            results = tree_leaves(fn(*tree_unflatten(leaves, structure)))
        returned = [results[place] for place in _tensor_places(results)]
        if not returned:
            raise ValueError("export needs a function that returns a tensor")
        return returned

    with torch.no_grad():
        given = [leaves[i].to("weft").clone(memory_format=torch.contiguous_format) for i in places]
        try:
            text, weights, origins = _C.export(call, given, list(known.values()))
        except RuntimeError as error:
            if _REFUSAL not in str(error):
                raise
            raise _refusal(error) from error
    known_names = list(known)
    names = [known_names[at] if at >= 0 else f"weight:{i}" for i, at in enumerate(origins)]
    return Exported(text, tuple(weight.cpu() for weight in weights), tuple(names))
