"""DTensor's dispatch, in which ``torch_weft.spmd`` takes part."""

import functools
from collections.abc import Callable
from types import ModuleType

from ._table import Original, Undo, edits, replace, undo_all

#: By the stage of the dispatch. Each is given PyTorch's own function, and then its arguments.
hooks: dict[str, Callable[..., object]] = {}


def _through_hook(stage: str, stock: Original, *args: object, **kwargs: object) -> object:
    return hooks[stage](stock, *args, **kwargs) if stage in hooks else stock(*args, **kwargs)


def _hooked(stage: str, method: Original) -> Callable[..., object]:
    @functools.wraps(method)
    def hooked(dispatcher: object, *args: object, **kwargs: object) -> object:
        return _through_hook(stage, functools.partial(method, dispatcher), *args, **kwargs)

    return hooked


@edits("torch.distributed.tensor._api", since="2.11")
def make_room_for_hooks(api: ModuleType) -> Undo:
    """`mark_sharding` has no way to gather for an operator with no rule, or to mend a rule.

    DTensor's C++ looks these methods up once, which may be long before they are wanted.
    """
    dispatcher = api.DTensor._op_dispatcher
    kind = type(dispatcher)
    stages = {"_dispatch_fast_path_python_tail": "finish"} | {
        name: "propagate"
        for name in vars(kind)
        if name.startswith("_propagate_op_sharding") and name.endswith("slow_path")
    }
    methods = {name: _hooked(stage, vars(kind)[name]) for name, stage in stages.items()}
    handlers, stock = dispatcher._custom_op_handlers, dict(dispatcher._custom_op_handlers)
    handlers.update({op: functools.partial(_through_hook, "handle", stock[op]) for op in stock})
    undos = [replace(kind, name, method) for name, method in methods.items()]
    return undo_all([*undos, lambda: handlers.update(stock)])
