"""Says which PyTorch to build against, and so which one the wheel requires.

It is the one that is installed, so that installing weft replaces nothing. scikit-build-core calls
the hooks, and CMake runs the file.
"""

import os
import re
import runpy
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

DEFAULT_RELEASE = "2.13.0"
OLDEST_RELEASE = (2, 11)

_FIND = "import importlib.util as u; s = u.find_spec('torch'); print(s and s.origin or '', end='')"


def _find_torch() -> Path | None:
    """The build's own, or else that of the environment which pip hides by these variables."""
    unhidden = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    for environment in (os.environ, unhidden):
        if origin := subprocess.check_output([sys.executable, "-c", _FIND], env=environment):
            return Path(os.fsdecode(origin)).parent
    return None


def _supported(version: str) -> str:
    """Without the local part, such as +cu130: a wheel serves every build of its release."""
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_RELEASE:
        oldest = ".".join(map(str, OLDEST_RELEASE))
        sys.exit(
            f"Weft needs PyTorch {oldest} or later, but found {version}. Upgrade it, or install "
            "weft into another environment."
        )
    return version.partition("+")[0]


def _release_in(folder: Path) -> str:
    return _supported(runpy.run_path(str(folder / "version.py"))["__version__"])


def get_requires_for_dynamic_metadata(_settings: Mapping[str, object]) -> list[str]:
    if wanted := os.environ.get("WEFT_TORCH_VERSION"):
        return [f"torch=={_supported(wanted)}"]
    if folder := _find_torch():
        _release_in(folder)
        return []
    return [f"torch=={DEFAULT_RELEASE}"]


def dynamic_metadata(
    settings: Mapping[str, object], _project: Mapping[str, object]
) -> dict[str, list[str]]:
    if folder := _find_torch():
        return {"dependencies": [f"torch=={_release_in(folder)}"]}
    return {"dependencies": get_requires_for_dynamic_metadata(settings)}


if __name__ == "__main__":
    found = _find_torch() or sys.exit(f"Weft needs PyTorch, but {sys.executable} has none.")
    print(found, _release_in(found), sep=";", end="")
