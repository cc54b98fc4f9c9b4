"""Small PyTorch models, and a comparison with eager. Importing this skips the tests if torch is absent."""

import os

import pytest

if os.environ.get("CI", "").lower() == "true":
    import torch
else:
    torch = pytest.importorskip("torch", reason="torch is absent (tools/test sets it up)")

from partitioner import Device

NPU = Device("NPU", "ORT:CPU", static_shapes=True)


class Block(torch.nn.Module):
    def __init__(self, breaks):
        super().__init__()
        self.dense, self.act, self.breaks = torch.nn.Linear(4, 4), torch.nn.Tanh(), breaks

    def forward(self, x):
        y = self.dense(x)
        if self.breaks:
            torch._dynamo.graph_break()
        return self.act(y) + x


class Encoder(torch.nn.Module):
    def __init__(self, breaks):
        super().__init__()
        self.layer = torch.nn.ModuleList([Block(breaks), Block(breaks)])

    def forward(self, x):
        for layer in self.layer:
            x = layer(x)
        return x


class Net(torch.nn.Module):
    """Has the modules `encoder.layer.0` and `encoder.layer.1`. With `breaks`, each has a graph break."""

    def __init__(self, breaks=False):
        super().__init__()
        self.encoder = Encoder(breaks)

    def forward(self, x):
        return self.encoder(x)


def close(got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-5, atol=1e-5)


def nodes_on(device, *plans):
    return {
        name for plan in plans for name, placed in plan.placements.items() if placed.decision.device == device
    }
