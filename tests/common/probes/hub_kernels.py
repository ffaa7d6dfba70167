import kernels
import pytest

import torch


def admit_weft():
    model, mode = torch.nn.Linear(2, 2).to("weft"), kernels.Mode.TRAINING
    assert kernels.kernelize(model, device="weft", mode=mode) is model
    with pytest.raises(ValueError, match="Unsupported device type 'nonsense'"):
        kernels.kernelize(model, device="nonsense", mode=mode)
