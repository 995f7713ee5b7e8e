"""Switches PyTorch or CuPy to gpualloc. Settings come from the GPUALLOC_* variables."""

from ._cupy import use_in_cupy
from ._library import Error, Stats, stats, trim
from ._torch import use_in_torch

__all__ = ["Error", "Stats", "stats", "trim", "use_in_cupy", "use_in_torch"]
