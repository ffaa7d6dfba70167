"""Transformers: loading with a ``device_map``, ``Trainer``, and pipelines."""

import inspect
import os
from typing import Any

import torch

from .. import _device_module
from ._table import Original, wraps
from .host_tensors import accept_host_calls, admit_host_tensors, device_of

_AUTOMATIC = ("auto", "balanced", "balanced_low_0", "sequential")


@wraps("transformers.modeling_utils", "PreTrainedModel.from_pretrained", since="5.27")
def keep_loaded_callable(load: Original, *args: Any, **kwargs: Any) -> Any:
    """Without an accelerator, "auto" means the CPU, so a program may pass host tensors."""
    loaded = load(*args, **kwargs)
    model = loaded[0] if isinstance(loaded, tuple) else loaded
    if kwargs.get("device_map") in _AUTOMATIC and device_of(model).type == "weft":
        admit_host_tensors()
        accept_host_calls(model)
    return loaded


@wraps("transformers.training_args", "TrainingArguments._setup_devices", since="5.27")
def follow_accelerate(choose: Original, self: Any) -> Any:
    """Accelerate puts the model on weft, while `Trainer` puts the batches on the CPU."""
    device, state = choose(self), self.distributed_state
    if state is None or state.device.type != "weft":
        return device
    if self.use_cpu:
        # Accelerate lets ACCELERATE_TORCH_DEVICE overrule that.
        state.device = torch.device("cpu")
        return state.device
    self._n_gpu = 1
    index = state.device.index
    return torch.device("weft", _device_module.current_device() if index is None else index)


@wraps("transformers.utils.import_utils", "is_torch_bf16_gpu_available", since="5.27")
def admit_bfloat16(is_available: Original) -> Any:
    """`bf16=True` is refused on any device outside a fixed list."""
    return is_available() or _device_module.is_available()


@wraps("transformers.trainer", "Trainer._move_model_to_device", since="5.27")
def keep_trained_callable(
    move: Original, self: Any, model: torch.nn.Module, device: torch.device
) -> None:
    """A program that was written for the CPU expects host tensors of its trained model."""
    if device.type == "weft" and device_of(model).type == "cpu":
        accept_host_calls(model)
    move(self, model, device)


def _generator_file(trainer: Any, checkpoint: str) -> str:
    return os.path.join(checkpoint, f"rng_state_weft_{trainer.args.process_index}.pth")


@wraps("transformers.trainer", "Trainer._save_rng_state", since="5.27")
def save_generator(save: Original, self: Any, output_dir: str) -> None:
    """A checkpoint holds the random state of a fixed list of devices."""
    save(self, output_dir)
    if self.args.device.type == "weft":
        torch.save(_device_module.get_rng_state(), _generator_file(self, output_dir))


@wraps("transformers.trainer", "Trainer._load_rng_state", since="5.27")
def load_generator(load: Original, self: Any, checkpoint: str | None) -> None:
    """A resumed run draws other dropout masks than the unbroken one."""
    load(self, checkpoint)
    if checkpoint is not None and os.path.isfile(file := _generator_file(self, checkpoint)):
        _device_module.set_rng_state(torch.load(file, weights_only=True))


@wraps("transformers.pipelines.base", "Pipeline.__init__", since="5.27")
def keep_pipeline_device(
    initialize: Original, self: Any, model: Any, *args: Any, **kwargs: Any
) -> None:
    """A pipeline moves a model from weft to the CPU, and takes a device's number for the CPU."""
    call = inspect.signature(initialize).bind(self, model, *args, **kwargs)
    device, device_map = call.arguments.get("device"), getattr(model, "hf_device_map", None)
    is_on_weft = getattr(getattr(model, "device", None), "type", None) == "weft"
    if device is None and device_map is None and is_on_weft:
        call.arguments["device"] = model.device
    elif isinstance(device, int) and device >= 0 and (is_on_weft or not torch.cuda.is_available()):
        call.arguments["device"] = torch.device("weft", device)
        if not is_on_weft:
            admit_host_tensors()
            accept_host_calls(model)
    initialize(*call.args, **call.kwargs)
    if device_map is not None and is_on_weft:
        self.device = model.device


@wraps("transformers.pipelines", "pipeline", since="5.27")
def load_pipeline_onto_weft(make: Original, *args: Any, **kwargs: Any) -> Any:
    """A pipeline that loads its own model looks for a device in a fixed list."""
    call = inspect.signature(make).bind(*args, **kwargs)
    given = call.arguments
    device_maps = given.get("device_map"), (given.get("model_kwargs") or {}).get("device_map")
    is_placed = any(place is not None for place in (given.get("device"), *device_maps))
    is_loaded = not isinstance(given.get("model"), str | os.PathLike | None)
    if is_placed or is_loaded or not _device_module.is_available():
        return make(*args, **kwargs)
    given["device"] = torch.device("weft", _device_module.current_device())
    pipeline = make(*call.args, **call.kwargs)
    admit_host_tensors()
    accept_host_calls(pipeline.model)
    return pipeline
