"""A small program for each library gives on weft what it gives on the CPU."""

import copy
import runpy
from pathlib import Path

import peft
import pytest
import safetensors.torch
import tiny_lightning
import tiny_transformers as tiny
import torch
import torch_weft as weft
import transformers
from accelerate import Accelerator, init_empty_weights, load_checkpoint_and_dispatch
from harness import assert_same, counting, run_python, sample

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def in_own_folder_and_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tiny.own_state():
        yield


def losses_of(**options):
    trainer = tiny.trainer(tiny.language_model(), logging_steps=1, **options)
    with counting() as counts:
        trainer.train()
        trainer.evaluate()
    history = trainer.state.log_history
    return [e.get("loss", e.get("eval_loss")) for e in history if "train_loss" not in e], counts


@pytest.mark.parametrize(("options", "tolerance"), [({}, 1e-4), ({"bf16": True}, 2e-2)])
def test_trainer(options, tolerance):
    ours, counts = losses_of(**options)
    theirs, on_cpu = losses_of(use_cpu=True, **options)
    assert ours == pytest.approx(theirs, rel=tolerance) and len(ours) == 5
    assert counts.kernels_launched > 100 and on_cpu.ops_recorded == 0


def test_a_trained_model_is_used_as_on_the_cpu():
    def use(**options):
        model = tiny.language_model()
        tiny.trainer(model, max_steps=1, **options).train()
        torch.save(model.state_dict(), "state")
        return (
            copy.deepcopy(model)(tiny.TOKENS).logits.cpu(),
            model.get_input_embeddings()(tiny.TOKENS).detach().numpy(),
            model.generate(tiny.TOKENS, max_new_tokens=2, do_sample=False).tolist(),
            torch.load("state"),
        )

    ours = use()
    with tiny.own_state():
        torch.testing.assert_close(ours, use(use_cpu=True), **CLOSE)


def test_trainer_compiles_with_weft():
    ours, _ = losses_of(torch_compile=True, per_device_eval_batch_size=2)
    assert weft.metrics().replays > 0
    theirs, _ = losses_of(use_cpu=True, per_device_eval_batch_size=2)
    assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize(
    ("variable", "use_cpu", "expected"),
    [("weft", False, "weft"), ("weft", True, "cpu"), ("cpu", False, "cpu")],
)
def test_trainer_heeds_accelerates_variable(variable, use_cpu, expected):
    with tiny.own_state(ACCELERATE_TORCH_DEVICE=variable):
        trainer = tiny.trainer(tiny.language_model(), max_steps=1, use_cpu=use_cpu)
        trainer.train()
    assert trainer.model.device.type == trainer.args.device.type == expected


def test_the_example_learns_as_on_the_cpu():
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/trainer.py"))
    fine_tune = example["fine_tune"]
    fine_tune.__globals__["STEPS"] = 4
    name = tiny.saved(words=[*tiny.WORDS[:2], "capital", "of", "Arr", "matey", *"QA:?,!"])
    with counting() as counts:
        (before, after, resumed), _ = fine_tune(name)
    with tiny.own_state(ACCELERATE_TORCH_DEVICE="cpu"):
        expected, _ = fine_tune(name)
    assert before > after == resumed and counts.kernels_launched > 500
    assert [before, after, resumed] == pytest.approx(expected, rel=2e-2)


def train_with_accelerate(accelerator, dropout=0.0, resume=False):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 9), torch.nn.Dropout(dropout))
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    model, optimizer, batches = accelerator.prepare(model, optimizer, tiny_lightning.batches())
    if resume:
        accelerator.load_state("state")
    for epoch in range(resume, 2):
        for batch in batches:
            optimizer.zero_grad()
            accelerator.backward(model(batch).square().mean())
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        if epoch == 0:
            accelerator.save_state("state")
    return model[0].weight.detach()


def test_accelerate():
    ours = train_with_accelerate(Accelerator())
    with tiny.own_state():
        assert_same(ours, train_with_accelerate(Accelerator(cpu=True)), **CLOSE)
    assert ours.device.type == "weft"


def test_accelerate_resumes_with_dropout():
    unbroken, resumed = (train_with_accelerate(Accelerator(), 0.5, again) for again in (0, 1))
    assert torch.equal(unbroken, resumed)


@pytest.mark.parametrize("places", [("weft", "weft"), (0, "cpu"), ("weft", "disk")])
def test_accelerate_dispatches_a_checkpoint(places):
    def make():
        return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 2))

    original, x = make(), sample(3, 4)
    safetensors.torch.save_model(original, "model.safetensors", {"format": "pt"})
    with init_empty_weights():
        model = make()
    device_map = dict(zip("01", places, strict=True))
    model = load_checkpoint_and_dispatch(model, "model.safetensors", device_map, offload_folder="x")
    assert model[0].weight.device.type == "weft"
    assert_same(model(x.to("weft")), original(x))


@pytest.mark.parametrize("device", ["cpu", "weft"])
@pytest.mark.parametrize("options", [{}, {"torch_device": "weft"}])
def test_peft_loads_and_merges_an_adapter(device, options):
    lora = peft.LoraConfig(r=2, init_lora_weights=False, task_type="CAUSAL_LM")
    original = peft.get_peft_model(tiny.language_model(), lora)
    original.save_pretrained("adapter")
    model = peft.PeftModel.from_pretrained(tiny.language_model().to(device), "adapter", **options)
    assert {parameter.device.type for parameter in model.parameters()} == {device}
    expected = original(tiny.TOKENS).logits
    assert_same(model(tiny.TOKENS.to(device)).logits, expected, **CLOSE)
    assert_same(model.merge_and_unload()(tiny.TOKENS.to(device)).logits, expected, **CLOSE)


@pytest.mark.parametrize("device", ["weft", "weft:0", torch.device("weft")])
def test_safetensors(device):
    state = {"w": sample(3, 4, dtype=torch.bfloat16), "n": torch.tensor(7), "none": sample(0, 2)}
    safetensors.torch.save_file(state, "file", {"note": "kept"})
    with safetensors.safe_open("file", framework="pt", device=device) as file:
        assert isinstance(file, safetensors.safe_open) and file.metadata() == {"note": "kept"}
        assert file.get_slice("w").get_shape() == [3, 4]
        loaded = [file.get_slice("w")[1:, :2], *map(file.get_tensor, state)]
    assert all(tensor.device.type == "weft" for tensor in loaded)
    assert_same(loaded, [state["w"][1:, :2].contiguous(), *state.values()])
    with pytest.raises(safetensors.SafetensorError, match="nonsense"):
        safetensors.torch.load_file("file", device="nonsense")


def test_a_library_may_be_imported_first():
    safetensors.torch.save_file({"w": torch.ones(2)}, "file")
    result = run_python("""
        from safetensors import safe_open
        from safetensors.torch import load_file
        import torch_weft
        print(safe_open("file", "pt", "weft").get_tensor("w"), load_file("file", "weft")["w"])
    """)
    assert result.stdout.count("tensor([1., 1.], device='weft:0')") == 2, result.stderr


def test_a_device_map_may_spill_to_the_disk():
    kept = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], 0)
    options = {"device_map": kept | {"model.layers": "disk"}, "offload_folder": "spilled"}
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny.saved(), **options)
    assert_same(model(tiny.TOKENS).logits, tiny.language_model()(tiny.TOKENS).logits, **CLOSE)
    pipeline = transformers.pipeline("text-generation", model, tokenizer=tiny.tokenizer())
    assert pipeline.device.type == "weft"


@pytest.mark.parametrize("fit", [tiny_lightning.fitted, tiny_lightning.fitted_by_fabric])
def test_lightning(fit):
    ours, theirs = fit(), fit(accelerator="cpu")
    assert (ours.seen, theirs.seen) == ({("weft", torch.float32)}, {("cpu", torch.float32)})
    assert_same(ours.state_dict(), theirs.state_dict())
    assert fit(precision="16-mixed").seen == {("weft", torch.float16)}


def test_lightning_admits_host_tensors_only_if_it_chose():
    x = torch.ones(2, device="weft")
    tiny_lightning.trainer(accelerator="weft")
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2)
    tiny_lightning.trainer()
    assert (x + torch.ones(2)).numpy().tolist() == [2, 2]


def test_lightning_resumes_from_a_checkpoint():
    first, resumed = tiny_lightning.trainer(), tiny_lightning.Regression()
    first.fit(tiny_lightning.Regression(), tiny_lightning.batches())
    path = first.checkpoint_callback.best_model_path
    tiny_lightning.trainer(max_epochs=2).fit(resumed, tiny_lightning.batches(), ckpt_path=path)
    expected = tiny_lightning.fitted(max_epochs=2, accelerator="cpu")
    assert_same(resumed.state_dict(), expected.state_dict())


def test_lightning_refuses_devices_that_do_not_exist():
    with pytest.raises(ValueError, match="indices below"):
        tiny_lightning.trainer(accelerator="weft", devices=[99])
