"""Runs clang-tidy in parallel, on the units that hold the given files or on all of the build's.

python tools/tidy.py BUILD_DIR JOBS [FILE ...]
"""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

#: Flags that only GCC understands; its precompiled headers are among them.
GCC_ONLY = re.compile(r" (-Winvalid-pch|-include \S+cmake_pch\.hxx|-Wno-maybe-\S+)")


def files_of(unit: Path) -> set[Path]:
    """A unity file includes its sources by their full paths."""
    included = re.findall(r'#include "(/.*\.cpp)"', unit.read_text())
    return {Path(file).resolve() for file in included or [unit]}


def check(database: Path, unit: Path) -> bool:
    tidy = ["clang-tidy", "--quiet", "--config-file=.clang-tidy", "-p", str(database), str(unit)]
    result = subprocess.run(tidy, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    build, jobs, *names = sys.argv[1:]
    commands = GCC_ONLY.sub("", Path(build, "compile_commands.json").read_text())
    # clang-tidy comes without OpenMP's header, and so borrows the compiler's.
    headers = subprocess.check_output(["c++", "-print-file-name=include"], text=True).strip()
    commands = commands.replace(" -fopenmp", f" -fopenmp -idirafter {headers}")
    database = Path(build, "tidy")
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(commands)

    chosen = {Path(name).resolve() for name in names}
    units: list[Path] = []
    seen: set[Path] = set()
    for entry in json.loads(commands):
        unit = Path(entry["file"])
        # The emulator compiles one of the device's files a second time.
        files = files_of(unit) - seen
        seen |= files
        if files and "cmake_pch" not in unit.name and (not chosen or files & chosen):
            units.append(unit)

    with ThreadPoolExecutor(int(jobs)) as pool:
        results = list(pool.map(partial(check, database), units))
    print(f"clang-tidy: {sum(results)} of {len(results)} units are clean")
    sys.exit(not results or not all(results))


if __name__ == "__main__":
    main()
