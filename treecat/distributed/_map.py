"""`map_batches`, with the batches shared among the ranks."""

import zlib
from collections.abc import Callable
from typing import Any

from .._cut.batches import Batches
from .._cut.epoch import Epoch
from .._map.call import Loader, run
from .._map.job import Job, Settings
from .._map.rules import Rules
from .._map.team import Team
from .._map.trimming import Trim, trim_option
from .._storage.directory import Where
from .._tree.options import Dim, Lists, Options, Paths, Sides
from ._channel import Channel
from ._team import Ranks


def map_batches[T, R](
    fn: Callable[[T], R],
    tree: T | Batches[T] | Loader,
    batch_size: int | None = None,
    *,
    group: Any = None,
    aligned: bool = True,
    pad_last: bool = False,
    device: Any = None,
    dim: Dim = 0,
    pad: Any = None,
    pad_side: Sides = None,
    trim: Trim = None,
    lists: Lists = None,
    whole: Paths = None,
    directory: Where = None,
    resume: bool = False,
    version: str | None = None,
    max_failures: int | None = None,
    concurrency: int = 1,
    progress: bool = False,
) -> R:
    """`treecat.map_batches`, with each rank doing a share. Every rank gets all of the result.

    Every rank passes the same, whole `tree`, or the same batches. `directory` must be one that all
    ranks share, and a job in it resumes with any number of ranks. Only the first rank shows a
    progress bar, of its own share. `max_failures` counts the rows of all ranks.

    Examples:
        >>> import treecat.distributed
        >>> treecat.distributed.map_batches(lambda x: 2 * x, torch.arange(5), 2)
        tensor([0, 2, 4, 6, 8])
    """
    channel = Channel(group)
    with channel.sharing_failure():
        rules = Rules(Options(dim, lists, whole, pad, pad_side), trim_option(trim), aligned)
        settings = Settings(
            pad_last=pad_last,
            device=device,
            directory=directory,
            resume=resume,
            version=version,
            max_failures=max_failures,
            concurrency=concurrency,
            progress=progress,
        )
        job, world = Job(fn, tree, batch_size, rules, settings), len(channel.ranks)
        job.source.require_local()
        _require_same_job(channel, job)
        if job.source.is_data and job.epoch.batch_count < world and directory is None:
            rows = job.source.rows  # so that no rank is idle
            edges = sorted({-(-rows * rank // world) for rank in range(world + 1)})
            job.epoch = Epoch(None, edges, rows)
        result = run(job, Ranks(channel) if world > 1 else Team())
        channel.agree()
    return result  # type: ignore[no-any-return]


def _require_same_job(channel: Channel, job: Job) -> None:
    epoch = job.epoch
    checksum = zlib.crc32(
        epoch.edge_array().data, 0 if epoch.order is None else zlib.crc32(epoch.order.data)
    )
    jobs = channel.agree(job.source.rows, epoch.batch_count, checksum)
    for rank, (rows, count, checksum) in zip(channel.ranks, jobs):
        if [rows, count] != jobs[0][:2]:
            raise ValueError(
                f"map_batches needs the same data on every rank, but rank {rank} has {rows} rows "
                f"in {count} batches, and rank {channel.ranks[0]} has {jobs[0][0]} in {jobs[0][1]}."
            )
        if checksum != jobs[0][2]:
            raise ValueError(
                f"map_batches needs the same data and batches on every rank, but rank {rank}'s "
                f"differ from rank {channel.ranks[0]}'s. To shuffle, pass seed=, or give a "
                "DataLoader a seeded generator. Leave out a DistributedSampler."
            )
    samples = channel.agree(job.source.sample_hash() if len(jobs) > 1 else 0)
    for rank, sample in zip(channel.ranks, samples):
        if sample != samples[0]:
            raise ValueError(
                f"map_batches needs the same data on every rank, but rank {rank}'s rows have other "
                f"values than rank {channel.ranks[0]}'s, or another order. Sort a set or a listing."
            )
    own = job.settings.version, job.settings.max_failures
    if any(other != own for other in channel.share(own)):
        raise ValueError("map_batches needs the same version and max_failures on every rank.")
