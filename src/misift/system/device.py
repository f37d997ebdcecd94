"""The torch device."""

import os
import shutil
import sys
from functools import cache


@cache
def get_device() -> str:
    """MISIFT_DEVICE if it is set, else "cuda" or "mps" if available, else "cpu"."""
    if device := os.environ.get("MISIFT_DEVICE"):
        return device
    if sys.platform != "darwin" and not any(map(shutil.which, ("nvidia-smi", "rocm-smi"))):
        return "cpu"  # without a driver, skip the seconds that importing torch takes
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"
