import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch


def refuse_sharing():
    with pytest.raises(RuntimeError, match="shared memory"):
        torch.ones(3, device="weft").share_memory_()


def deny_sharing():
    assert not torch.ones(3, device="weft").is_shared()


def send_by_value():
    assert pickle.loads(ForkingPickler.dumps(torch.ones(3, device="weft"))).tolist() == [1] * 3


def pin_only_host_batches():
    rows = torch.utils.data.TensorDataset(torch.ones(2, device="weft"), torch.ones(2))
    ((ours, theirs),) = torch.utils.data.DataLoader(rows, 2, pin_memory=True)
    assert ours.tolist() == [1, 1] and theirs.is_pinned()
