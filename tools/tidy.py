"""Runs clang-tidy in parallel, on the given files or on all that the build compiles.

    python tools/tidy.py BUILD_DIR JOBS [FILE ...]

Nearly all of clang-tidy's time goes to PyTorch's and LLVM's headers, so the files of one folder are
checked as one translation unit. Their private names must therefore differ.
"""

import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

#: Flags that only GCC understands; its precompiled headers are among them.
GCC_ONLY = re.compile(r" (-Winvalid-pch|-include \S+cmake_pch\.hxx|-fopenmp|-Wno-maybe-\S+)")


def check(entries: list[dict[str, str]]) -> bool:
    """The entries are of one target, and so have the same flags."""
    with tempfile.TemporaryDirectory() as folder:
        unit = Path(folder, "unit.cpp")
        unit.write_text("".join(f'#include "{entry["file"]}"  // NOLINT\n' for entry in entries))
        first = entries[0]
        command = GCC_ONLY.sub("", first["command"]).replace(first["file"], str(unit))
        database = [{"directory": first["directory"], "command": command, "file": str(unit)}]
        Path(folder, "compile_commands.json").write_text(json.dumps(database))
        tidy = ["clang-tidy", "--quiet", "--config-file=.clang-tidy", "-p", folder, str(unit)]
        result = subprocess.run(tidy, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    build, jobs, *names = sys.argv[1:]
    chosen = {Path(name).resolve() for name in names}
    folders: dict[Path, list[dict[str, str]]] = {}
    seen: set[Path] = set()
    for entry in json.loads(Path(build, "compile_commands.json").read_text()):
        file = Path(entry["file"])
        # The emulator compiles one of the device's files a second time.
        if file in seen:
            continue
        seen.add(file)
        if "cmake_pch" not in file.name and (not chosen or file.resolve() in chosen):
            folders.setdefault(file.parent, []).append(entry)

    with ThreadPoolExecutor(int(jobs)) as pool:
        results = list(pool.map(check, folders.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} folders are clean")
    sys.exit(not results or not all(results))


if __name__ == "__main__":
    main()
