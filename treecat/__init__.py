"""Join and cut nested containers of arrays."""

from ._backends.registry import register_leaf
from ._cut.batches import Batches
from ._cut.iter_batches import iter_batches
from ._cut.rebatch import rebatch
from ._cut.take import num_rows, take, unstack
from ._errors import TreeError
from ._join.cat import cat, collate, stack
from ._join.collector import Collector
from ._map.call import map_batches
from ._map.failures import FailedRows
from ._map.partial import load_partial
from ._storage.manifest import load
from ._tree.registered import register_node
from ._whole import convert, describe, to_device

__all__ = [
    "Batches",
    "Collector",
    "FailedRows",
    "TreeError",
    "cat",
    "collate",
    "convert",
    "describe",
    "iter_batches",
    "load",
    "load_partial",
    "map_batches",
    "num_rows",
    "rebatch",
    "register_leaf",
    "register_node",
    "stack",
    "take",
    "to_device",
    "unstack",
]
