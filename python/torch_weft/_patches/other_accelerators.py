"""Tensors on CUDA, in a process whose accelerator is weft."""

from typing import Any

from ._table import Original, wraps


@wraps("torch.autograd.graph", "_engine_run_backward", since="2.11")
def explain_backward(run: Original, *args: object, **kwargs: object) -> Any:
    """Backward through a CUDA tensor dies in an internal assertion that does not name the cause."""
    try:
        return run(*args, **kwargs)
    except RuntimeError as error:
        # Autograd finds a node's stream only for the one accelerator.
        if "opt_parent_stream" not in str(error):
            raise
        raise RuntimeError(
            "backward cannot pass through a CUDA tensor, because importing torch_weft has made "
            "weft PyTorch's accelerator, and autograd serves only one. Move the model and its "
            "inputs to 'weft' (WEFT_TARGET=cuda runs that on the GPU), or do not import "
            "torch_weft in this process."
        ) from None
