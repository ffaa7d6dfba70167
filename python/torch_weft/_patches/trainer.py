"""``Trainer`` of Transformers."""

import os
from typing import Any

import torch

from .. import _device_module
from ._host_calls import accept_host_calls, device_of
from ._table import Original, wraps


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
def keep_model_callable(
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
