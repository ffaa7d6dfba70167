import os
from unittest import mock

import lightning
import tiny_lightning as tiny
import torch
import torch.distributed as dist
from lightning.pytorch.utilities.seed import isolate_rng

ON_WEFT = {("weft", torch.float32)}
MIXED = {("weft", torch.bfloat16)}
ONE_RANK = {"accelerator": "weft", "strategy": "ddp", "devices": 1}


def register():
    assert tiny.trainer(accelerator="weft").accelerator.name() == "weft"
    assert lightning.Fabric(accelerator="weft").accelerator.name() == "weft"


def choose_weft():
    assert tiny.fitted().seen == ON_WEFT
    assert tiny.fitted_by_fabric().seen == ON_WEFT


def keep_device():
    assert tiny.fitted(accelerator="weft").seen == ON_WEFT
    assert tiny.fitted_by_fabric(accelerator="weft").seen == ON_WEFT


def trainer_autocast():
    assert tiny.fitted(accelerator="weft", precision="bf16-mixed").seen == MIXED


def fabric_autocast():
    assert tiny.fitted_by_fabric(accelerator="weft", precision="bf16-mixed").seen == MIXED


def in_a_job(fit):
    threads = torch.get_num_threads()
    try:
        with mock.patch.dict(os.environ):
            assert fit(**ONE_RANK).seen == ON_WEFT
    finally:
        torch.set_num_threads(threads)
        dist.destroy_process_group()


def omit_device_ids():
    in_a_job(tiny.fitted)
    in_a_job(tiny.fitted_by_fabric)


def save_generator():
    with isolate_rng():
        inside = torch.rand(9, device="weft")
    assert torch.equal(torch.rand(9, device="weft"), inside)


load_generator = save_generator


def save_for_host():
    trainer, model = tiny.trainer(accelerator="weft"), tiny.Regression()
    trainer.fit(model, tiny.batches())
    loaded = tiny.Regression.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert loaded.device.type == "cpu"
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())
    torch.save(torch.ones(1, device="weft"), "other")
    assert torch.load("other").device.type == "weft"
