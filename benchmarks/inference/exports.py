"""The models in the peers' formats. Each file is made unless the cache has it."""

import json
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

from . import models
from .contenders import Contender

if TYPE_CHECKING:
    from gguf import GGUFWriter


def output_of(*command: object) -> str:
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stderr[-1000:]}")
    return done.stdout


def add_vocabulary(writer: "GGUFWriter", name: str) -> None:
    writer.add_add_bos_token(False)
    if name == models.LARGE:
        tokens = models.SPECIAL_TOKENS + [f"<0x{byte:02X}>" for byte in range(256)]
        tokens += [f"<unused{i}>" for i in range(len(tokens), models.LARGE_SIZES["vocab_size"])]
        writer.add_tokenizer_model("llama")
        writer.add_add_space_prefix(False)
        writer.add_token_list(tokens)
        return
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(models.PUBLISHED[name])
    bpe = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in bpe["merges"]])


def write_gguf(path: Path, name: str, cache: Path) -> None:
    """The language model's weights, unrounded, and its tokenizer, in llama.cpp's format."""
    import gguf
    import torch

    model = models.load(name, models.exact_type(name), cache).requires_grad_(False)
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    add_vocabulary(writer, name)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        if "q_proj" in key or "k_proj" in key:  # llama.cpp rotates neighbours, not halves
            halves = weight.unflatten(0, (-1, 2, config.head_dim // 2))
            weight = halves.transpose(1, 2).flatten(0, 2)
        key = names.get_name(key, (".weight",))
        if weight.dim() == 2 and weight.dtype == torch.bfloat16:
            raw = weight.view(torch.uint8).numpy()
            writer.add_tensor(key, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(key, weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def path_of(name: str, kind: str, cache: Path) -> Path:
    return cache / f"{name}-{kind}.{'gguf' if name in models.LANGUAGE_MODELS else 'onnx'}"


def gguf_file(name: str, kind: str, cache: Path) -> Path:
    path, exact = path_of(name, kind, cache), models.exact_type(name)
    if not path.exists():
        partial = path.with_name(f"partial-{path.name}")
        if kind == exact:
            write_gguf(partial, name, cache)
        else:  # without --pure, the output head would be wider than torchao's
            output_of("llama-quantize", "--pure", gguf_file(name, exact, cache), partial, kind)
        partial.rename(path)
    return path


def text_file(name: str, cache: Path) -> Path:
    path = cache / f"{name}.txt"
    if not path.exists():
        path.write_text(models.given_text(name)[0])
    return path


def onnx_file(name: str, kind: str, cache: Path) -> Path:
    path = path_of(name, kind, cache)
    if not path.exists():
        partial = path.with_name(f"partial-{path.name}")
        if kind == "f32":
            import torch

            model, x = models.load(name, kind, cache), torch.from_numpy(models.example(name))
            torch.onnx.export(model, (x,), partial, external_data=False, verbose=False)
        else:
            from onnxruntime.quantization import quantize_dynamic

            source = onnx_file(name, "f32", cache)
            quantize_dynamic(source, partial, op_types_to_quantize=["MatMul"], per_channel=True)
        partial.rename(path)
    return path


def stored_kind(peer: Contender) -> str:
    return "f32" if peer.engine == "openvino" else peer.kind  # OpenVINO narrows a model itself


def is_exported(peer: Contender, cache: Path) -> bool:
    return path_of(peer.name, stored_kind(peer), cache).exists()


def exported(peer: Contender, cache: Path) -> Path:
    make = gguf_file if peer.name in models.LANGUAGE_MODELS else onnx_file
    return make(peer.name, stored_kind(peer), cache)
