"""Cutting: single selections, then passes in batches, their order and prefetching."""
