"""Runs an exported model on ONNX Runtime, OpenVINO or llama.cpp."""

import json
import tempfile
from pathlib import Path

import numpy as np

from .contenders import Contender, Figures, Runner, Settings, timed
from .exports import exported, output_of, text_file
from .models import DECODED, LARGE, LARGE_SIZES, PROMPT, Array, example


def on_onnx_runtime(peer: Contender, settings: Settings) -> Runner:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = settings.threads
    path = exported(peer, settings.cache)
    session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: example(peer.name)}
    return timed(lambda: session.run(None, feed)[0])


def on_openvino(peer: Contender, settings: Settings) -> Runner:
    import openvino as ov

    hints = {
        "INFERENCE_PRECISION_HINT": peer.kind,
        "INFERENCE_NUM_THREADS": settings.threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    model = ov.Core().compile_model(exported(peer, settings.cache), "CPU", hints)
    x = example(peer.name)
    return timed(lambda: model(x)[0])


def on_llama_cpp(peer: Contender, settings: Settings) -> Runner:
    path = exported(peer, settings.cache)
    model = ("-m", path, "-t", settings.threads, "-ngl", 0)
    sizes: dict[str, float] = {}
    # A token reads one row of the embeddings, unless they are the output head too.
    unread = LARGE_SIZES["vocab_size"] * LARGE_SIZES["hidden_size"] if peer.name == LARGE else 0

    def milliseconds(*test: object) -> float:
        repeats = 1 if peer.name == LARGE else 2
        options = ("-fa", 1, "-r", repeats, "-o", "json")  # flash attention is the faster
        (row,) = json.loads(output_of("llama-bench", *model, *options, *test))
        sizes["weights"] = row["model_size"]
        sizes["token"] = row["model_size"] * (1 - unread / row["model_n_params"])
        return float(row["avg_ns"]) / 1e6

    def step() -> Figures:
        prompt = milliseconds("-p", PROMPT, "-n", 0)
        decode = milliseconds("-p", 0, "-n", DECODED, "-d", PROMPT) / DECODED
        return {"prompt": prompt, "decode": decode}

    def result() -> Array:
        text = text_file(peer.name, settings.cache)
        with tempfile.TemporaryDirectory() as folder:
            saving = ("--save-logits", "--logits-output-dir", folder)
            output_of("llama-debug", *model, "-c", 512, "-f", text, *saving)
            return np.fromfile(Path(folder, f"llamacpp-{path.stem}.bin"), np.float32)

    return Runner(step, result, warm_ups=0, sizes=sizes)  # llama-bench warms itself up


RUNNERS = {"onnxruntime": on_onnx_runtime, "openvino": on_openvino, "llama.cpp": on_llama_cpp}
