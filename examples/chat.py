"""Chats with SmolLM2 on weft, and prints each reply as it is generated.

    python examples/chat.py                       # one message for each line of standard input
    python examples/chat.py --weights int8 "What is a loom?" "Who invented it?"

int8 and int4 need torchao. The first reply also compiles the kernels, so it is the slowest.
"""

import argparse
import contextlib
import sys
import time
from collections.abc import Iterator

import torch
import torch_weft  # noqa: F401
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, TextStreamer, logging

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load(weights: str) -> PreTrainedModel:
    dtype = torch.float32 if weights == "float32" else torch.bfloat16
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype).to("weft")
    if weights in ("int8", "int4"):
        from torchao import quantization as ao

        int4 = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))  # type: ignore[attr-defined]
        ao.quantize_(model, int4 if weights == "int4" else ao.Int8WeightOnlyConfig())
    return model


def typed_messages() -> Iterator[str]:
    with contextlib.suppress(EOFError):
        while True:
            if message := input("> " if sys.stdin.isatty() else "").strip():
                yield message


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("messages", nargs="*", help="default: the lines of standard input")
    types = ["float32", "bfloat16", "int8", "int4"]
    parser.add_argument("--weights", choices=types, default="bfloat16")
    parser.add_argument("--max-tokens", type=int, default=256, help="in one reply")
    args = parser.parse_args()
    if args.max_tokens < 1:
        parser.error("--max-tokens must be at least 1")

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), load(args.weights)
    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    chat = []
    for message in args.messages or typed_messages():
        chat.append({"role": "user", "content": message})
        prompt = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        ).to("weft")
        start = time.perf_counter()
        tokens = model.generate(**prompt, streamer=streamer, max_new_tokens=args.max_tokens)
        reply = tokens[0, prompt.input_ids.shape[1] :].tolist()
        rate = len(reply) / (time.perf_counter() - start)
        print(f"[{len(reply)} tokens, {rate:.1f} tokens/s with the prompt]", file=sys.stderr)
        text = tokenizer.decode(reply, skip_special_tokens=True)
        chat.append({"role": "assistant", "content": text})


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        print()
