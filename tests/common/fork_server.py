"""Runs programs in forks of a process that has imported PyTorch, which takes seconds to do."""

import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import types
from pathlib import Path


@functools.cache
def server():
    command = [sys.executable, "-c", "import fork_server; fork_server.serve()"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run(source, timeout):
    """As `python -c` would, with this process's folder and environment."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [os.path.join(folder, name) for name in ("stdout", "stderr")]
        request = [source, timeout, outputs, os.getcwd(), dict(os.environ)]
        print(json.dumps(request), file=server().stdin, flush=True)
        status = int(server().stdout.readline())
        return subprocess.CompletedProcess(source, status, *(Path(o).read_text() for o in outputs))


def serve():
    import torch  # noqa: F401

    for request in sys.stdin:
        if os.fork() == 0:
            return become(*json.loads(request))
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)


def become(source, timeout, outputs, folder, environment):
    signal.alarm(timeout)
    for descriptor, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    exec(compile(source, "<string>", "exec"), vars(main))
