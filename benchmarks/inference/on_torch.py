"""Runs a model on eager PyTorch or on weft. Both get the same program."""

import gc
import importlib
import time
from collections.abc import Callable
from typing import Any

import torch

from . import machine, models
from .contenders import Contender, Figures, Runner, Settings, timed, width_of
from .models import DECODED, PROMPT, Array, Model


def quantise(model: Model, kind: str) -> None:
    """Every linear layer, the output head included."""
    from torchao import quantization as ao

    groups = (torch.int4, ao.PerGroup(32))  # type: ignore[attr-defined]
    configs = {
        "int8": ao.Int8WeightOnlyConfig(),
        "int8-dynamic": ao.Int8DynamicActivationInt8WeightConfig(),
        "int4": ao.IntxWeightOnlyConfig(*groups),
        "int4-dynamic": ao.Int8DynamicActivationIntxWeightConfig(*groups),
    }
    ao.quantize_(model, configs[kind])


def weight_sizes(model: Model, kind: str) -> dict[str, float]:
    """A quantised weight counts at its width, with its scales. Its zero points are all zero."""

    def size(weight: torch.Tensor) -> int:
        scale: torch.Tensor | None = getattr(weight, "scale", None)
        if scale is None:
            return weight.nbytes
        return weight.numel() // (2 if width_of(kind) == "int4" else 1) + scale.nbytes

    linear = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    return {
        "weights": sum(map(size, model.parameters())),
        "token": sum(size(layer.weight) for layer in linear),
    }


class Clock:
    """A streamer for `generate`. It notes when the prompt, and then each token, reaches it."""

    def __init__(self, on_weft: bool) -> None:
        self.weft = importlib.import_module("torch_weft") if on_weft else None
        self.start = time.perf_counter()
        self.times: list[float] = []

    def put(self, tokens: torch.Tensor) -> None:
        tokens.cpu()
        self.times.append(time.perf_counter())
        if self.weft and len(self.times) == 2:
            self.weft.reset_metrics()

    def end(self) -> None:
        pass

    def figures(self) -> Figures:
        _, first, *decoded = self.times
        if len(decoded) != DECODED:
            raise RuntimeError(f"{len(decoded)} tokens were decoded, and not {DECODED}")
        figures = {
            "prompt": (first - self.start) * 1e3,
            "decode": (decoded[-1] - first) * 1e3 / DECODED,
        }
        if self.weft:
            metrics = self.weft.metrics()
            for part in ("trace", "compile", "execute", "wait"):
                figures[f"decode_{part}"] = getattr(metrics, f"{part}_seconds") * 1e3 / DECODED
        return figures


def language_runner(name: str, model: Model, device: str) -> Runner:
    ids = torch.tensor([models.given_text(name)[1]])
    prompt = ids[:, :PROMPT]

    def given_tokens(put: Callable[[torch.Tensor], object]) -> Array:
        """As in llama-bench, the tokens are given, and each one's logits are waited for."""
        put(prompt)
        out = model(prompt.to(device), logits_to_keep=1)
        put(out.logits.cpu())
        for token in ids[:, PROMPT:].split(1, 1):
            out = model(token.to(device), past_key_values=out.past_key_values)
            put(out.logits.cpu())
        logits: Array = out.logits.cpu().float().numpy()
        return logits

    def step() -> Figures:
        clock = Clock(on_weft=device == "weft")
        if name == models.LARGE:  # the first new token is the prompt's work
            options = {"max_new_tokens": DECODED + 1, "do_sample": False}
            model.generate(prompt.to(device), streamer=clock, **options)
        else:
            given_tokens(clock.put)
        return clock.figures()

    return Runner(step, lambda: given_tokens(lambda _: None), warm_ups=2)


def static_runner(name: str, model: Model) -> Runner:
    ids = models.given_text(name)[1]
    prompt = torch.tensor([ids[:PROMPT]])

    def generate(tokens: int, **options: object) -> Any:  # noqa: ANN401
        options |= {"max_new_tokens": tokens, "min_new_tokens": tokens, "do_sample": False}
        return model.generate(prompt.to("weft"), cache_implementation="static", **options)

    def step() -> Figures:
        clock = Clock(on_weft=True)
        generate(DECODED + 1, streamer=clock)
        return clock.figures()

    def result() -> Array:
        """It is made to choose the given tokens."""
        out = generate(
            len(ids) - PROMPT + 1,
            prefix_allowed_tokens_fn=lambda _, so_far: [ids[min(len(so_far), len(ids) - 1)]],
            return_dict_in_generate=True,
            output_logits=True,
        )
        logits: Array = out.logits[-1][:, None].cpu().numpy()
        return logits

    return Runner(step, result, warm_ups=2)


def replayed(model: Model, example: torch.Tensor) -> Callable[[torch.Tensor], list[torch.Tensor]]:
    static, graph = example.to("weft"), torch.accelerator.Graph()
    with graph:
        result = model(static)[0]

    def forward(x: torch.Tensor) -> list[torch.Tensor]:
        static.copy_(x)
        graph.replay()
        return [result]

    return forward


def on_torch(contender: Contender, settings: Settings) -> Runner:
    name, engine, kind = contender
    device = "cpu" if engine == "eager" else "weft"
    is_quantised = kind not in ("f32", "bf16")
    torch.set_num_threads(settings.threads)
    torch.set_grad_enabled(False)

    # The bare process has imported everything, and has used the device once.
    if device == "weft":
        import torch_weft as weft
    if is_quantised:
        importlib.import_module("torchao.quantization")
    models.model_class(name)
    torch.ones(2, device=device).exp().cpu()
    bare = machine.resident_bytes()

    # An encoder stays in float32 around its integer products, as ONNX Runtime's does.
    floats = "bf16" if name in models.LANGUAGE_MODELS else "f32"
    model = models.load(name, floats if is_quantised else kind, settings.cache).to(device)
    if is_quantised:
        quantise(model, kind)
    sizes = weight_sizes(model, kind)

    if name in models.LANGUAGE_MODELS:
        is_static = engine == "weft-replay"
        runner = static_runner(name, model) if is_static else language_runner(name, model, device)
    else:
        x = torch.from_numpy(models.example(name))
        x = x.to(model.dtype) if x.is_floating_point() else x
        forward = torch.compile(model, backend="weft") if engine == "weft-compile" else model
        forward = replayed(model, x) if engine == "weft-replay" else forward
        runner = timed(lambda: forward(x.to(device))[0].cpu().float().numpy())
    runner.sizes.update(sizes)
    if device == "weft":  # what loading has left behind is not inference's
        gc.collect()
        weft.sync(wait=True)
        torch.accelerator.empty_cache()
        machine.trim_heap()
        runner.sizes["bare"] = bare
    return runner
