"""Generates text with distilgpt2 and fine-tunes it, on eager PyTorch and on weft."""

import copy
import sys
import time
from collections.abc import Callable
from typing import TypeVar

import torch
import torch_weft as weft
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

MODEL = "distilbert/distilgpt2"
PROMPT = "A loom turns thread into cloth by"
LESSON = (
    "On a loom, the warp is held still and the weft is drawn through it, one row after another. "
    "Each pass of the shuttle adds a single thread, and the beater presses it against the last. "
    "No one thread is the cloth; the pattern appears only when many have been laid together."
)
NEW_TOKENS = 32
STEPS = 6

Result = TypeVar("Result")


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    weft.sync(wait=True)
    start = time.perf_counter()
    result = work()
    weft.sync(wait=True)
    return result, time.perf_counter() - start


def compare(title: str, prepare: Callable[[str], Callable[[], Result]]) -> dict[str, list[Result]]:
    """Runs the same work twice on each device: the first run on weft compiles its kernels."""
    print(f"\n{title}")
    results, seconds = {}, {}
    for device in ("cpu", "weft"):
        work = prepare(device)
        weft.reset_metrics()
        first, cold = timed(work)
        compiled = weft.metrics()
        weft.reset_metrics()
        second, seconds[device] = timed(work)
        results[device] = [first, second]
        name = "eager" if device == "cpu" else device
        print(f"  {name:6}{seconds[device]:6.2f} s (first run {cold:.2f} s)")
    counts = weft.metrics()
    print(
        f"  weft is {seconds['cpu'] / seconds['weft']:.2f}x eager: {counts.ops_recorded} operators "
        f"became {counts.kernels_launched} kernel launches and "
        f"{sum(counts.library_calls.values())} library calls\n"
        f"  the first run compiled {compiled.kernels_compiled} kernels "
        f"in {compiled.compile_seconds:.2f} s"
    )
    return results


def main() -> None:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    pretrained = AutoModelForCausalLM.from_pretrained(MODEL).eval()  # eval() turns dropout off

    def generation(device: str) -> Callable[[], str]:
        model = copy.deepcopy(pretrained).to(device)
        prompt = tokenizer(PROMPT, return_tensors="pt").to(device)
        options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "no_repeat_ngram_size": 2}
        return lambda: tokenizer.decode(model.generate(**prompt, **options)[0])

    def fine_tuning(device: str) -> Callable[[], list[float]]:
        model = copy.deepcopy(pretrained).to(device)
        ids = tokenizer(LESSON, return_tensors="pt").input_ids.to(device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)

        def step() -> torch.Tensor:
            optimizer.zero_grad()
            loss: torch.Tensor = model(ids, labels=ids).loss
            loss.backward()
            optimizer.step()
            return loss.detach()

        return lambda: torch.stack([step() for _ in range(STEPS // 2)]).tolist()

    texts = compare(f"Generating {NEW_TOKENS} tokens with {MODEL}", generation)
    same_text = texts["weft"] == texts["cpu"]
    print(f"  {texts['weft'][0]!r}\n  the texts {'agree' if same_text else 'DIFFER'}")

    runs = compare(f"Fine-tuning it with AdamW, {STEPS // 2} steps to a run", fine_tuning)
    losses = {device: torch.tensor(values).flatten() for device, values in runs.items()}
    same_losses = torch.allclose(losses["weft"], losses["cpu"], rtol=1e-3)
    print("  losses", " ".join(f"{loss:.4f}" for loss in losses["weft"]))
    print(
        f"  the losses {'agree' if same_losses else 'DIFFER'} "
        f"(largest difference {(losses['weft'] - losses['cpu']).abs().max():.0e})"
    )
    sys.exit(not (same_text and same_losses))


if __name__ == "__main__":
    main()
