"""Tells scikit-build-core which PyTorch to build against, and which one the wheel then requires."""

import importlib.metadata
import os
from collections.abc import Mapping

DEFAULT_RELEASE = "2.13.0"


def get_requires_for_dynamic_metadata(_settings: Mapping[str, object]) -> list[str]:
    return [f"torch=={os.environ.get('WEFT_TORCH_VERSION') or DEFAULT_RELEASE}"]


def dynamic_metadata(
    settings: Mapping[str, object], _project: Mapping[str, object]
) -> dict[str, list[str]]:
    # Without build isolation, the release that is installed is the one that CMake finds.
    try:
        release = importlib.metadata.version("torch").partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return {"dependencies": get_requires_for_dynamic_metadata(settings)}
    return {"dependencies": [f"torch=={release}"]}
