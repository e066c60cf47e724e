"""Two processes"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from treecat.distributed import all_gather

from .timing import Row, once

PEER = "all_gather_object, then torch.cat"


def _by_pickle(tree: dict[str, Any]) -> Any:
    trees: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(trees, tree)
    return {key: torch.cat([other[key] for other in trees]) for key in tree}


def _race(work: str, tree: dict[str, Any], target: float) -> Row:
    def timed(gather: Any) -> float:
        dist.barrier()
        return once(lambda: gather(tree))

    turns = [(timed(all_gather), timed(_by_pickle)) for _ in range(10)][1:]
    own, theirs = map(statistics.median, zip(*turns))
    return Row(work, PEER, own, theirs, target)


def measure() -> Iterator[Row]:
    settings = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", __name__, f"file://{directory}/store"]
        with subprocess.Popen([*command, "1"], env=settings, stdout=subprocess.DEVNULL):
            output = subprocess.check_output([*command, "0"], env=settings)
    return map(Row._make, json.loads(output.splitlines()[-1]))


if __name__ == "__main__":
    dist.init_process_group("gloo", sys.argv[1], world_size=2, rank=int(sys.argv[2]))
    large = {"x": torch.rand(25_000, 1000)}
    small = {str(number): torch.rand(8, 4) for number in range(200)}
    rows = (
        _race("all_gather, 100 MB a rank", large, 3),
        _race("all_gather, 200 small leaves", small, 1),
    )
    print(json.dumps(rows))
    dist.destroy_process_group()
