"""Runs clang-tidy in parallel, on the given files or on all that the build compiles.

python tools/tidy.py BUILD_DIR JOBS [FILE ...]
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


def main() -> None:
    build, jobs, *chosen = sys.argv[1:]
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    entries = [entry for entry in entries if "cmake_pch" not in entry["file"]]
    for entry in entries:
        entry["command"] = GCC_ONLY.sub("", entry["command"])

    with tempfile.TemporaryDirectory() as database:
        Path(database, "compile_commands.json").write_text(json.dumps(entries))

        def passes(file: str) -> bool:
            command = ["clang-tidy", "--quiet", "-p", database, file]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
            return result.returncode == 0

        with ThreadPoolExecutor(int(jobs)) as pool:
            results = list(pool.map(passes, chosen or [entry["file"] for entry in entries]))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
