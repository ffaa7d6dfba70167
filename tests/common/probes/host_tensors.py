from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch_weft._patches.host_tensors import admit_host_tensors


def admit_in_threads():
    admit_host_tensors()
    with ThreadPoolExecutor(1) as pool:
        total = pool.submit(torch.add, torch.ones(2), torch.ones(2, device="weft")).result()
    assert total.tolist() == [2, 2]


def read_as_array():
    admit_host_tensors()
    x = torch.ones(2, device="weft")
    assert x.numpy().tolist() == np.asarray(x).tolist() == [1, 1]
    assert x.numpy(force=True).flags.writeable and np.array(x).flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        x.numpy()[0] = 2
    with pytest.raises(RuntimeError, match="requires grad"):
        x.requires_grad_().numpy()
