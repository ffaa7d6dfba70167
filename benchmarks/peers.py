"""Times inference on weft beside eager PyTorch, ONNX Runtime, OpenVINO and llama.cpp.

    python peers.py                          # every workload, on every peer that is installed
    python peers.py bert --types bf16 --engines weft openvino --rounds 3

It downloads four models from Hugging Face. Quantised types need torchao, and the language models
a C compiler. A peer is left out unless it has all that it needs:

    ONNX Runtime    pip install onnxruntime onnx onnxscript
    OpenVINO        pip install onnx onnxscript; pip install --no-deps openvino
    llama.cpp       pip install gguf; llama-bench, llama-quantize and llama-debug on PATH

Build llama.cpp for this processor (GGML_NATIVE), since a packaged one may not use its vectors.
Each engine gets a process of its own. Those of one width take turns, so that a noisy machine slows
all alike. Inputs come from the host, and results go back to it. llama1b has TinyLlama-1.1B's sizes
and random weights, and runs through Transformers' `generate`. The columns are:

    ms           the median for a call, for a prompt of 128 tokens, or for one of 32 tokens after it
    /peer        weft's time over that of the best peer at the same width
    bandwidth    the weights that a token reads, over its time, as a share of a streaming read
    error        |result - exact| / |exact|, against eager in float32 (for llama1b, in bfloat16)
    vs eager     the same, against eager's result for the same program
    weights      as stored: a quantised one counts at its width, with its scales
    peak         resident memory beyond the bare process, over the weights: in the first runs after
                 loading, which compile and pack, and in the timed ones

A result that is too far from either of eager's fails the run.
"""

import argparse
import dataclasses
import functools
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

from inference import machine, report
from inference.contenders import ENGINES, TYPES, Settings, choose, installed, is_available, width_of
from inference.measure import Row, measure, prepare
from inference.models import WORKLOADS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--types", nargs="+", choices=TYPES, default=TYPES)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, help="default: all installed")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    cache = Path(__file__).resolve().parents[1] / "build/peers"
    parser.add_argument("--cache", type=Path, default=cache, help="for 8 GB of exported models")
    parser.add_argument("--prepare", action="store_true", help="only fill the cache")
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"unknown workloads {sorted(unknown)}; choose from {WORKLOADS}")
    if min(args.rounds, args.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    if missing := [engine for engine in args.engines or ENGINES if not is_available(engine)]:
        if args.engines:
            parser.error(f"not installed: {', '.join(missing)}; see --help")
        print(f"Not installed, so left out: {', '.join(missing)}")
    args.engines = args.engines or [engine for engine in ENGINES if engine not in missing]
    if set(args.types) - {"f32", "bf16"} and not installed("torchao"):
        parser.error("quantised types need torchao; install it, or give --types f32 bf16")
    return args


def main() -> None:
    args = parse_arguments()
    settings = Settings(args.threads, args.cache)
    # One width at a time, or the large model's contenders would not fit in memory.
    groups = [
        group
        for name in args.names or WORKLOADS
        for width in dict.fromkeys(map(width_of, args.types))
        if (group := choose(name, args.engines, [t for t in args.types if width_of(t) == width]))
    ]
    if not groups:
        sys.exit("none of these engines runs these workloads in these types")

    @functools.cache
    def meter() -> Callable[[], float]:
        return machine.bandwidth_meter(args.threads)

    print(f"{machine.processor()}, {args.threads} threads", flush=True)
    args.cache.mkdir(parents=True, exist_ok=True)
    rows: list[Row] = []
    failed = []
    for group in groups:
        try:
            for contender in group:
                prepare(contender, settings)
            if not args.prepare:
                measured = measure(group, settings, args.rounds, lambda: meter()())
                report.print_rows(measured)
                rows += measured
        except RuntimeError as error:
            failed.append(str(error))
    if args.json:
        figures = [dataclasses.asdict(row) for row in rows]
        run = {"processor": machine.processor(), "threads": args.threads, "rows": figures}
        args.json.write_text(json.dumps(run, indent=1))
    if failed := failed + list(report.faults(rows)):
        sys.exit("failed:\n  " + "\n  ".join(failed))


if __name__ == "__main__":
    main()
