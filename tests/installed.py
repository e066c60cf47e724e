"""Run by `nox -s wheel`, where only the wheel and its requirements are installed."""

import importlib.metadata
import importlib.resources
import sys
from pathlib import Path

import numpy as np

import treecat

assert Path(treecat.__file__).is_relative_to(sys.prefix)
assert importlib.metadata.packages_distributions()["treecat"] == ["treecat-arrays"]
assert importlib.resources.files(treecat).joinpath("py.typed").is_file()

data = {"x": np.arange(10.0), "name": list("abcdefghij")}
result = treecat.map_batches(lambda batch: batch, data, 3, progress=True)
assert result["x"].tolist() == data["x"].tolist()
assert result["name"] == data["name"]
