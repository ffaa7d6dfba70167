"""What the two wrappers for fully sharded training have in common."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.distributed.fsdp import wrap

Policy = Callable[..., bool]
#: The name that a wrapper gives its module, which therefore is in the keys of a state dict.
INNER = "_orig_module"


def always_wrap_policy(*args: object, **kwargs: object) -> bool:
    """Wraps every module."""
    return wrap.always_wrap_policy(*args, **kwargs)


def lambda_auto_wrap_policy(
    module: nn.Module, recurse: bool, unwrapped_params: int, lambda_fn: Callable[..., Any]
) -> bool:
    """Wraps the modules that ``lambda_fn`` accepts."""
    return wrap.lambda_auto_wrap_policy(module, recurse, unwrapped_params, lambda_fn)


def transformer_auto_wrap_policy(
    module: nn.Module, recurse: bool, unwrapped_params: int, transformer_layer_cls: set[type]
) -> bool:
    """Wraps the modules of the classes ``transformer_layer_cls``."""
    return wrap.transformer_auto_wrap_policy(
        module, recurse, unwrapped_params, transformer_layer_cls
    )


def size_based_auto_wrap_policy(
    module: nn.Module,
    recurse: bool,
    unwrapped_params: int,
    *args: Any,
    **options: Any,
) -> bool:
    """Wraps the modules with at least ``min_num_params`` that are not wrapped yet."""
    return wrap.size_based_auto_wrap_policy(module, recurse, unwrapped_params, *args, **options)


class Wrapper(nn.Module):
    def __init__(
        self,
        module: nn.Module,
        policy: Policy | None,
        wrap_child: Callable[..., nn.Module] | None,
        **options: Any,
    ) -> None:
        super().__init__()
        if isinstance(module, Wrapper):
            raise RuntimeError(
                "the module is wrapped already; wrap its children first, and it once"
            )
        if type(module).forward is nn.Module.forward and "forward" not in vars(module):
            raise RuntimeError(f"a {type(module).__name__} has no forward; wrap its children")
        if policy is not None:

            def chooses(module: nn.Module, recurse: bool, nonwrapped_numel: int) -> bool:
                return policy(module=module, recurse=recurse, unwrapped_params=nonwrapped_numel)

            kind = wrap_child or type(self)
            wrap._recursive_wrap(module, chooses, kind, set(), set(), True, **options)
        self.add_module(INNER, module)

    @property
    def module(self) -> nn.Module:
        """The module that is wrapped."""
        return self._modules[INNER]  # type: ignore[return-value]

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if INNER not in vars(self).get("_modules", ()):
                raise
            return getattr(self.module, name)

    def __getitem__(self, key: object) -> object:
        return self.module[key]  # type: ignore[index]
