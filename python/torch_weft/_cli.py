"""The ``weft`` command."""

import argparse
import contextlib
import importlib
import importlib.metadata
import os
import pathlib
import runpy
import sys
import tempfile
import textwrap
import traceback
from collections.abc import Iterator

import torch

from . import _C
from ._metrics import metrics
from ._patches import TABLE
from ._sync import sync


def _cache_folder() -> pathlib.Path | None:
    name = os.fsdecode(_C.cache_folder())
    return pathlib.Path(name) if name else None


def _cached_kernels(folder: pathlib.Path) -> dict[pathlib.Path, int]:
    """With their sizes. Another process may be removing them."""
    sizes = {}
    for path in folder.glob("*.weft-kernel"):
        with contextlib.suppress(FileNotFoundError):
            sizes[path] = path.lstat().st_size
    return sizes


def _describe_cache() -> str:
    folder = _cache_folder()
    if folder is None:
        return "off (WEFT_CACHE_DIR is empty, or there is no home folder)"
    sizes = _cached_kernels(folder)
    return f"{folder}: {len(sizes)} kernels, {sum(sizes.values()) / 2**20:.1f} MiB"


def _cache(options: argparse.Namespace) -> None:
    folder = _cache_folder()
    if folder is not None and (options.clear or options.action == "clear"):
        kernels = _cached_kernels(folder)
        for path in kernels:
            path.unlink(missing_ok=True)
        print(f"removed {len(kernels)} kernels")
    print(_describe_cache())


def _version() -> str:
    try:
        return importlib.metadata.version("torch-weft")
    except importlib.metadata.PackageNotFoundError:
        return "from a checkout"


def _info(_: argparse.Namespace) -> None:
    obstacle = _C.target_obstacle()
    print(f"weft     {_version()}, in {pathlib.Path(__file__).parent}")
    print(f"PyTorch  {torch.__version__}")
    print(f"Python   {sys.version.split()[0]}")
    print(f"target   {'none' if obstacle else _C.describe_target()}")
    print(f"because  {obstacle or _C.target_reason()}")
    print(f"threads  {torch.get_num_threads()}")
    print(f"cache    {_describe_cache()}")
    if obstacle:
        sys.exit(1)


def _patches(_: argparse.Namespace) -> None:
    for row in TABLE:
        what = ".".join(filter(None, (row.modules[0], row.attribute)))
        print(f"{row.name}: {what} ({row.versions})")
        print(textwrap.fill(row.why, 100, initial_indent="    ", subsequent_indent="    "))


@contextlib.contextmanager
def _tracing(file: str) -> Iterator[None]:
    # Opened first, so that a bad name does not cost the run.
    with open(file, "wb") as output, tempfile.TemporaryDirectory() as folder:
        profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
        try:
            with profiler:
                yield
        finally:
            # The profiler copies its file's name into the trace, unescaped.
            plain = pathlib.Path(folder, "trace.json")
            profiler.export_chrome_trace(str(plain))
            output.write(plain.read_bytes())


def _execute(script: str) -> int | str | None:
    """Returns what the program's exit status comes from."""
    status: int | str | None = None
    try:
        try:
            # Its variables stay alive, so that what they hold is computed and counted.
            _variables = runpy.run_path(script, run_name="__main__")
        except SystemExit as stop:
            status = stop.code
        sync(wait=True)
    except (Exception, KeyboardInterrupt) as error:
        # As Python would print it, without the frames that started the script.
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return status


def _run(options: argparse.Namespace) -> None:
    script = os.path.abspath(options.script)
    os.stat(options.script)
    _C.set_debug_modes(options.blocking, options.check)
    if options.xla:
        importlib.import_module("torch_weft.xla")
    sys.argv = [options.script, *options.arguments]
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    with _tracing(options.trace) if options.trace else contextlib.nullcontext():
        status = _execute(script)
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    print(metrics(), file=sys.stderr)
    sys.exit(status)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="weft", description="Runs and inspects programs on weft.")
    commands = parser.add_subparsers(required=True, metavar="command")

    run = commands.add_parser("run", help="run a script, and report where its time went")
    run.add_argument("--trace", metavar="FILE", help="write a timeline, for Perfetto or Chrome")
    run.add_argument("--blocking", action="store_true", help="run each operator at once")
    run.add_argument("--check", action="store_true", help="compare every kernel with eager")
    run.add_argument("--xla", action="store_true", help="provide the names of torch_xla")
    run.add_argument("script")
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    run.set_defaults(command=_run)

    info = commands.add_parser("info", help="show the versions, the target and the cache")
    info.set_defaults(command=_info)

    patches = commands.add_parser("patches", help="list what weft changes in other libraries")
    patches.set_defaults(command=_patches)

    cache = commands.add_parser("cache", help="show or clear the kernels on disk")
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    cache.add_argument("--clear", action="store_true", help="the same as `clear`")
    cache.set_defaults(command=_cache)
    return parser


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    try:
        options.command(options)
    except OSError as error:
        parser.exit(2, f"weft: {error}\n")
