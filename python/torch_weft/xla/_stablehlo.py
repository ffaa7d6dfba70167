"""Programs as StableHLO, and as weft's own text."""

import copy
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from .. import _C
from .._explain import explain
from .._export import export
from ._nested import with_tensors


def get_stablehlo(tensors: Iterable[torch.Tensor] | None = None) -> str:
    """Returns the pending work behind ``tensors``, or else all, as a module. It starts nothing."""
    try:
        return _C.export_pending(list(tensors or ()))
    except RuntimeError as error:
        raise RuntimeError(
            f"the pending work has no StableHLO ({error}); use torch_weft.export(fn, *inputs), "
            "which records for StableHLO from the start"
        ) from None


def get_tensors_text(tensors: Iterable[torch.Tensor]) -> str:
    """Returns what ``torch_weft.explain`` says of ``tensors``."""
    return explain(*tensors, file=io.StringIO()).text


def _on_weft(module: torch.fx.GraphModule) -> torch.nn.Module:
    """A copy. PyTorch's own pass would move the caller's program, which cannot always be copied."""

    def moved(value: Any) -> Any:
        return torch.device("weft") if isinstance(value, torch.device) else value

    module = copy.deepcopy(module).to("weft")
    for part in module.modules():
        constants = {n: t for n, t in vars(part).items() if isinstance(t, torch.Tensor)}
        vars(part).update({name: tensor.to("weft") for name, tensor in constants.items()})
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                node.args, node.kwargs = torch.fx.node.map_aggregate(
                    (node.args, node.kwargs), moved
                )
            part.recompile()
    return module


class StableHLOGraphModule:
    """The module that ``torch_weft.export`` makes of an ``ExportedProgram``.

    Calling it runs the program on weft.
    """

    def __init__(self, program: "torch.export.ExportedProgram") -> None:
        if program.range_constraints:
            raise NotImplementedError("weft exports fixed shapes; leave dynamic_shapes out")
        args, kwargs = program.example_inputs
        self._module = _on_weft(program.module())
        self._exported = (
            export(_WithKeywords(self._module), args, kwargs)
            if kwargs
            else export(self._module, *args)
        )

    def __call__(self, *args: object, **kwargs: object) -> object:
        args, kwargs = with_tensors((args, kwargs), lambda tensor: tensor.to("weft"))
        with torch.no_grad():
            return self._module(*args, **kwargs)

    def get_stablehlo_text(self, method_name: str | None = None) -> str:
        """Returns the module, whose ``main`` takes the weights and then the inputs."""
        if method_name not in (None, "forward"):
            raise ValueError(f"the only method is 'forward', not {method_name!r}")
        return self._exported.text

    def save(self, directory_path: str | os.PathLike[str], options: object = None) -> None:
        """Writes the files of ``Exported.save``."""
        _refuse_options(options)
        self._exported.save(directory_path)


class _WithKeywords(torch.nn.Module):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        return self.module(*args, **kwargs)


def _refuse_options(options: object) -> None:
    if options is not None:
        raise NotImplementedError("weft's export takes no options; leave them out")


def exported_program_to_stablehlo(
    exported_model: "torch.export.ExportedProgram", options: object = None
) -> StableHLOGraphModule:
    """Returns ``exported_model`` as StableHLO, for the shapes of its example inputs."""
    _refuse_options(options)
    return StableHLOGraphModule(exported_model)


def save_as_stablehlo(
    exported_model: "torch.export.ExportedProgram",
    stablehlo_dir: str | os.PathLike[str],
    options: object = None,
) -> None:
    """Writes ``exported_model`` to ``stablehlo_dir``, as the files of ``Exported.save``."""
    exported_program_to_stablehlo(exported_model, options).save(stablehlo_dir)


def save_torch_model_as_stablehlo(
    torchmodel: torch.nn.Module,
    args: Sequence[Any],
    path: str | os.PathLike[str],
    options: object = None,
) -> None:
    """Writes ``torchmodel(*args)`` to ``path``, as the files of ``Exported.save``."""
    _refuse_options(options)
    export(torchmodel, *args).save(path)
