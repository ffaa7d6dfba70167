"""Gives each contender a process, and lets them take turns."""

import contextlib
import hashlib
import importlib.metadata
import multiprocessing
import os
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from . import machine
from .contenders import PEERS, Contender, Figures, Runner, Settings, installed
from .exports import exported, is_exported
from .models import LANGUAGE_MODELS, Array, exact_type
from .on_peers import RUNNERS

BLOCK_SECONDS = 0.3
SPAWN = multiprocessing.get_context("spawn")


@dataclass
class Row:
    contender: Contender
    #: Medians.
    ms: Figures
    #: The runner's sizes. On weft, also the peaks beyond the bare process: the "first" runs', which
    #: compile and pack, and the "steady" runs' that follow.
    sizes: dict[str, float]
    #: Against eager in the model's exact type.
    error: float
    #: On weft, against eager for the same program.
    disagreement: float | None
    #: For a language model, the bytes per second of a streaming read, in the same rounds.
    bandwidth: float | None


def quieten() -> None:
    os.dup2(2, 1)  # exporters print
    warnings.simplefilter("ignore")


def build(contender: Contender, settings: Settings) -> Runner:
    if contender.engine in PEERS:
        return RUNNERS[contender.engine](contender, settings)
    from .on_torch import on_torch

    return on_torch(contender, settings)


def reference_file(name: str, kind: str, cache: Path) -> Path:
    """Where eager's result is kept. Its name changes with the code that computes it."""
    packages = filter(installed, ("torch", "torchao", "transformers"))
    versions = " ".join(map(importlib.metadata.version, packages))
    sources = [Path(__file__).with_name(file).read_text() for file in ("models.py", "on_torch.py")]
    digest = hashlib.sha256("".join([versions, *sources]).encode()).hexdigest()[:8]
    return cache / f"{name}-{kind}-{digest}.npy"


def fill_cache(contender: Contender, settings: Settings) -> None:
    quieten()
    if contender.engine in PEERS:
        exported(contender, settings.cache)
        return
    path = reference_file(contender.name, contender.kind, settings.cache)
    partial = path.with_name(f"partial-{path.name}")
    np.save(partial, build(contender, settings).result().ravel())
    partial.rename(path)


def prepare(contender: Contender, settings: Settings) -> None:
    """Makes the export and eager's results that the contender needs, each in another process."""
    name, engine, kind = contender
    kinds = dict.fromkeys([exact_type(name), *[kind] * engine.startswith("weft")])
    missing = [
        Contender(name, "eager", kind)
        for kind in kinds
        if not reference_file(name, kind, settings.cache).exists()
    ]
    if engine in PEERS and not is_exported(contender, settings.cache):
        missing.append(contender)
    for each in missing:
        process = SPAWN.Process(target=fill_cache, args=(each, settings), daemon=True)
        process.start()
        process.join()
        if process.exitcode:
            raise RuntimeError(f"{each} could not be prepared")


def serve(pipe: Connection, contender: Contender, settings: Settings) -> None:
    """Builds and warms up one engine, then runs a block of steps each time it is asked."""
    quieten()
    runner = build(contender, settings)
    machine.take_peak_bytes()
    for _ in range(runner.warm_ups):
        runner.step()
    peaks = {"first": machine.take_peak_bytes()}
    pipe.send(None)
    while pipe.recv():
        block, end = [], time.perf_counter() + BLOCK_SECONDS
        while time.perf_counter() < end:
            block.append(runner.step())
        pipe.send(block)
    peaks["steady"] = machine.take_peak_bytes()
    if bare := runner.sizes.get("bare"):
        runner.sizes.update({when: peak - bare for when, peak in peaks.items()})
    pipe.send((runner.result().ravel(), runner.sizes))


def relative_error(result: Array, expected: Array) -> float:
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))


def measure(
    contenders: list[Contender], settings: Settings, rounds: int, meter: Callable[[], float]
) -> list[Row]:
    """The contenders are of one workload, and are all in memory at once."""
    name = contenders[0].name
    pipes, processes, outcomes, rates = {}, {}, {}, []
    samples: dict[Contender, list[Figures]] = {contender: [] for contender in contenders}
    with contextlib.ExitStack() as stack:
        try:
            for contender in contenders:
                pipes[contender], theirs = SPAWN.Pipe()
                process = SPAWN.Process(target=serve, args=(theirs, contender, settings))
                process.start()
                stack.callback(process.kill)
                processes[contender] = process
                theirs.close()
                pipes[contender].recv()
            for _ in range(rounds):
                for contender, pipe in pipes.items():
                    time.sleep(0.1)  # the previous contender's threads stop spinning
                    pipe.send(True)
                    samples[contender] += pipe.recv()
                if name in LANGUAGE_MODELS:
                    time.sleep(0.1)
                    rates.append(meter())
            for contender, pipe in pipes.items():
                pipe.send(False)
                outcomes[contender] = pipe.recv()
                processes[contender].join(10)
        except (EOFError, ConnectionError):
            raise RuntimeError(f"{contender} died") from None

    def row(contender: Contender) -> Row:
        (result, sizes), own = outcomes[contender], samples[contender]

        def against(kind: str) -> float:
            return relative_error(result, np.load(reference_file(name, kind, settings.cache)))

        return Row(
            contender,
            ms={key: statistics.median(figures[key] for figures in own) for key in own[0]},
            sizes=sizes,
            error=against(exact_type(name)),
            disagreement=against(contender.kind) if contender.engine.startswith("weft") else None,
            bandwidth=statistics.median(rates) if rates else None,
        )

    return [row(contender) for contender in contenders]
