import torch.distributed.fsdp
from harness import sample

import torch
import torch.distributed as dist


def serve_host_programs():
    for backend, device in (("gloo", "cpu"), (None, "weft")):
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        try:
            model, x = torch.nn.Linear(3, 2), sample(4, 3)
            expected = model(x)
            dist.fsdp.fully_shard(model)
            assert model.weight.device.type == device
            result = model(x)
            torch.testing.assert_close(result, expected)
            result.sum().backward()
            assert model.bias.grad.full_tensor().tolist() == [4, 4]
        finally:
            dist.destroy_process_group()
