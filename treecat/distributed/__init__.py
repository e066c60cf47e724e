"""Exact results from several processes, on torch.distributed. Ranks must trust each other."""

from ._gather import all_gather, gather
from ._map import map_batches

__all__ = ["all_gather", "gather", "map_batches"]
