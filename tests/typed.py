"""What type checkers must infer. The `types` session checks it."""

from typing import assert_type

import treecat

assert_type(treecat.cat(0.5 for _ in range(2)), list[float])
assert_type(treecat.cat([{"a": [1]}]), dict[str, list[int]])
assert_type(treecat.Collector[float]().result(), list[float])
assert_type(treecat.map_batches(lambda rows: len(rows), [1, 2], 1), list[int])
assert_type(treecat.map_batches(lambda rows: rows, [1, 2], 1), list[int])
assert_type(next(treecat.iter_batches([1, 2], 1)), list[int])
