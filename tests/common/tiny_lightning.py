"""A small model for Lightning."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
        #: The device and the type of the results in training.
        self.seen = set()

    def forward(self, batch):
        guess = self.layers(batch)
        self.seen.add((guess.device.type, guess.dtype))
        return nn.functional.mse_loss(guess.float(), batch.sum(1, keepdim=True).float())

    def training_step(self, batch):
        return self(batch)

    def validation_step(self, batch):
        self.log("loss", self(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.5)


def batches():
    return DataLoader(torch.linspace(-1, 1, 48).view(12, 4).sin(), 4)


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(**{"max_epochs": 1} | quiet | options)


def fitted(**options):
    model = Regression()
    trainer(**options).fit(model, batches())
    return model


def fitted_by_fabric(**options):
    fabric, model = lightning.Fabric(**options), Regression()
    fabric.launch()
    prepared, optimizer = fabric.setup(model, model.configure_optimizers())
    for batch in fabric.setup_dataloaders(batches()):
        optimizer.zero_grad()
        fabric.backward(prepared(batch))
        optimizer.step()
    return model
