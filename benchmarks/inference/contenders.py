"""Who is compared with whom, and how far their results may differ."""

import importlib.util
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .models import ENCODERS, LANGUAGE_MODELS, LARGE, Array

PEERS = ["onnxruntime", "openvino", "llama.cpp"]
#: "weft-replay" is a `torch.accelerator.Graph`, which `generate` makes itself for a static cache.
ENGINES = ["eager", "weft", "weft-replay", "weft-compile", *PEERS]
#: With "-dynamic", torchao also rounds each product's activations to int8.
TYPES = ["f32", "bf16", "int8", "int8-dynamic", "int4", "int4-dynamic"]
#: On |result - exact| / |exact|, by type or width. llama.cpp's float32 has 16-bit keys and values.
TOLERANCES = {"f32": 5e-3, "bf16": 0.15, "int8": 0.15, "int8-dynamic": 0.5, "int4": 0.7}

#: Milliseconds: for a call, for the prompt, or for a token when decoding.
Figures = dict[str, float]


def width_of(kind: str) -> str:
    """The type of the weights. A contender is compared with the peers of the same width."""
    return {"q8_0": "int8", "q4_0": "int4"}.get(kind, kind.removesuffix("-dynamic"))


class Contender(NamedTuple):
    name: str
    engine: str
    kind: str

    def __str__(self) -> str:
        return f"{self.name} on {self.engine} in {self.kind}"

    @property
    def tolerance(self) -> float:
        return TOLERANCES.get(self.kind, TOLERANCES[width_of(self.kind)])


class Settings(NamedTuple):
    threads: int
    cache: Path


@dataclass
class Runner:
    """A model that is loaded in an engine."""

    #: Runs it once, and says how long that took.
    step: Callable[[], Figures]
    #: Runs it on the input that all engines are compared on.
    result: Callable[[], Array]
    warm_ups: int
    #: In bytes: "weights" as stored, those read for a "token", and the "bare" process.
    sizes: dict[str, float] = field(default_factory=dict)


def timed(run: Callable[[], Array]) -> Runner:
    def step() -> Figures:
        start = time.perf_counter()
        run()
        return {"call": (time.perf_counter() - start) * 1e3}

    return Runner(step, run, warm_ups=3)  # compiling and packing take more than one call


def installed(*packages: str) -> bool:
    return all(importlib.util.find_spec(package) for package in packages)


def is_available(engine: str) -> bool:
    if engine == "llama.cpp":
        programs = ("llama-bench", "llama-quantize", "llama-debug")
        return installed("gguf") and all(map(shutil.which, programs))
    return engine not in PEERS or installed("onnx", "onnxscript", engine)


def kinds_of(name: str) -> dict[str, list[str]]:
    """The types in which each engine is timed. Eager's quantised models are too slow for that."""
    floats = ["bf16"] if name == LARGE else ["f32", "bf16"]
    if name in LANGUAGE_MODELS:
        return {
            "eager": floats,
            "weft": [*floats, "int8", "int8-dynamic", "int4", "int4-dynamic"],
            "weft-replay": [*floats, "int8", "int4"],
            "llama.cpp": [*floats, "q8_0", "q4_0"],
        }
    quantised = ["int8-dynamic"] if name in ENCODERS else []
    return {
        "eager": floats,
        "weft": floats + quantised,
        "weft-replay": floats + quantised,
        "weft-compile": floats,
        "onnxruntime": ["f32", *quantised],
        "openvino": floats,
    }


def choose(name: str, engines: list[str], types: list[str]) -> list[Contender]:
    widths = set(map(width_of, types))
    return [
        Contender(name, engine, kind)
        for engine, kinds in kinds_of(name).items()
        for kind in kinds
        if engine in engines and (width_of(kind) in widths if engine in PEERS else kind in types)
    ]
