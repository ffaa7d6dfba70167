"""examples/resume.py, in real processes on loopback."""

import json
import re
import signal
from pathlib import Path

import pytest
from harness import cpu_only, run_python

EXAMPLE = Path(__file__).parents[2] / "examples/resume.py"

#: It does what torchrun does, with forks, since importing Transformers in each rank takes seconds.
JOBS = """
import multiprocessing, os, runpy, signal, socket, sys
import torch, torch.distributed as dist

os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
os.environ["TORCHELASTIC_USE_AGENT_STORE"] = "True"
torch.set_num_threads(1)
example = runpy.run_path(EXAMPLE)

def be_rank(rank, count, port, arguments):
    os.environ.update(WORLD_SIZE=str(count), MASTER_PORT=str(port))
    os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
    sys.argv[1:] = ["--steps=6", "--save-every=2", *arguments]
    signal.alarm(100)
    example["main"]()

def job(count, *arguments):
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    fork = multiprocessing.get_context("fork").Process
    ranks = [fork(target=be_rank, args=(r, count, store.port, arguments)) for r in range(count)]
    for rank in ranks:
        rank.start()
    ranks[-1].join()
    for rank in ranks:
        if ranks[-1].exitcode != 0:
            rank.kill()
        rank.join()
    print("ended with", [rank.exitcode for rank in ranks], flush=True)

job(4, "unbroken")
job(4, "broken", "--lose-rank-at=3")
job(2, "broken")

model = example["llama"]()
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
for step in range(6):
    optimizer.zero_grad()
    loss = model(tokens := example["batch_of"](step), labels=tokens).loss
    loss.backward()
    optimizer.step()
    print(f"step {step} on 1 ranks: loss {loss.item()}")
"""


def losses_in(output):
    return {
        int(step): float(loss) for step, loss in re.findall(r"step (\d+) .* loss (\S+)", output)
    }


@cpu_only
def test_two_ranks_go_on_where_four_were_broken_off(tmp_path, monkeypatch):
    monkeypatch.setenv("WEFT_CACHE_DIR", str(tmp_path / "kernels"))
    result = run_python(JOBS.replace("EXAMPLE", repr(str(EXAMPLE))), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    parts = re.split(r"ended with (.*)", result.stdout)
    statuses = [json.loads(part) for part in parts[1::2]]
    assert (statuses[0], statuses[2]) == ([0] * 4, [0] * 2), result.stderr
    assert statuses[1][-1] == -signal.SIGKILL, result.stderr
    assert len(list(tmp_path.glob("broken/2/*.distcp"))) == 4

    unbroken, broken, resumed, eager = map(losses_in, parts[::2])
    assert unbroken == pytest.approx(eager, abs=1e-4)
    assert unbroken[5] < unbroken[0] - 1
    # The lost rank may not have sent its last loss.
    assert broken in [{step: unbroken[step] for step in range(count)} for count in (2, 3)]
    assert resumed == pytest.approx({step: unbroken[step] for step in range(2, 6)}, abs=1e-5)
