"""Programs that would show a leak, or a cost that grows, if they ran for long.

Each has a `step`, and a `verify` that judges all the steps so far.
"""

import torch
import torch.nn.functional as F
from harness import assert_same, sample


class Chain:
    """One operator a step, and no read."""

    def __init__(self):
        self.x, self.total = torch.zeros(16, dtype=torch.long, device="weft"), 0

    def step(self, number):
        self.x = self.x + number
        self.total += number

    def verify(self):
        assert self.x.tolist() == [self.total] * 16


class Training:
    def __init__(self):
        layers = torch.nn.Linear(20, 32), torch.nn.GELU(), torch.nn.Dropout(0.1)
        self.model = torch.nn.Sequential(*layers, torch.nn.Linear(32, 4)).to("weft")
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.02)

    def loss(self):
        x = sample(64, 20).to("weft")
        return F.cross_entropy(self.model(x), x[:, :4].argmax(1))

    def step(self, number):
        self.optimizer.zero_grad()
        self.loss().backward()
        self.optimizer.step()

    def verify(self):
        assert self.loss().item() < 0.7


class Shapes:
    """A shape that has not been seen at each step."""

    def __init__(self):
        self.results = None

    def step(self, number):
        x = sample(5 + number % 101, 5 + number // 101)
        self.results = [(t @ t.t()).tanh().softmax(1).sum(0).cpu() for t in (x.to("weft"), x)]
        self.verify()

    def verify(self):
        assert_same(*self.results, rtol=1e-4, atol=1e-4)
