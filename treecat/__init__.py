"""Join and cut nested containers of arrays."""

from ._cut.batches import Batches, iter_batches
from ._cut.take import num_rows, take, unstack
from ._errors import TreeError
from ._join.cat import Collector, cat
from ._join.stack import collate, stack
from ._leaves.registry import register_leaf
from ._map import map_batches
from ._tree.registered import register_node
from ._whole import convert, describe, to_device

__all__ = [
    "Batches",
    "Collector",
    "TreeError",
    "cat",
    "collate",
    "convert",
    "describe",
    "iter_batches",
    "map_batches",
    "num_rows",
    "register_leaf",
    "register_node",
    "stack",
    "take",
    "to_device",
    "unstack",
]
