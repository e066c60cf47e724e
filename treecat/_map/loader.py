"""A torch DataLoader as a job's source. One with the same settings loads what is left to do."""

from collections.abc import Generator, Iterable, Iterator, Sized
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from .._backend import RowNumbers
from .._cut.epoch import Epoch, of_rows
from .._cut.samplers import Sampler
from .._cut.schedule import Schedule
from .failures import clear_frames
from .sources import STREAM_REMEDY, Batch, Source

_SETTINGS = ("collate_fn", "pin_memory", "timeout", "worker_init_fn", "generator")
_WORKER_SETTINGS = ("multiprocessing_context", "prefetch_factor")


class _RowLists:
    """A batch sampler for any epoch."""

    def __init__(self, epoch: Epoch) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        return (self.epoch.batch(number).tolist() for number in range(self.epoch.batch_count))


class LoaderSource(Source):
    def __init__(self, loader: DataLoader[Any]) -> None:
        batch_sampler = _batch_sampler(loader)
        assert isinstance(loader.dataset, Sized)
        self._loader, self.rows = loader, len(loader.dataset)
        order, sizes = Sampler("batch_sampler", batch_sampler, self.rows, {}).read(self.rows)
        assert sizes is not None
        self.epoch = of_rows(order, sizes)
        size = batch_sampler.batch_size if type(batch_sampler) is BatchSampler else None
        self.schedule = Schedule(self.rows, size)
        self._alone = _RowLists(self.epoch)
        self._spare: DataLoader[Any] | None = None

    def _like_the_users(self, rows: _RowLists, workers: int, is_kept: bool) -> DataLoader[Any]:
        loader = self._loader
        names = _SETTINGS + _WORKER_SETTINGS if workers else _SETTINGS
        settings = {name: getattr(loader, name) for name in names}
        if loader.batch_sampler is None:  # its data set takes a list of rows
            settings |= {"sampler": rows, "batch_size": None}
        else:
            settings |= {"batch_sampler": rows}
        return DataLoader(
            loader.dataset, num_workers=workers, persistent_workers=is_kept, **settings
        )

    def read_until_broken(self, epoch: Epoch) -> Generator[Batch | Exception]:
        workers = min(self._loader.num_workers, epoch.batch_count)
        batches = iter(self._like_the_users(_RowLists(epoch), workers, is_kept=False))
        try:
            for _ in range(epoch.batch_count):
                found = [_next(batches)]  # so that nothing here holds the batch while it is in use
                is_usable = _goes_on_after(found[0])
                yield found.pop()
                if not is_usable:
                    return
        finally:
            del batches  # which ends the workers, also if a traceback keeps this frame

    def read_alone(self, rows: RowNumbers) -> Batch | Exception:
        """In a worker that is kept, as starting one can take seconds."""
        if self._spare is None:
            workers = min(self._loader.num_workers, 1)
            self._spare = self._like_the_users(self._alone, workers, is_kept=bool(workers))
        self._alone.epoch = Epoch(rows, [0, len(rows)], len(rows))
        found = _next(iter(self._spare))
        if not _goes_on_after(found):
            self.close()
        return found

    def close(self) -> None:
        self._spare = None  # which ends its worker


def _batch_sampler(loader: DataLoader[Any]) -> Any:
    if isinstance(loader.dataset, IterableDataset) or not isinstance(loader.dataset, Sized):
        raise _refusal("its data set has no row numbers and length")
    if type(loader).__iter__ is not DataLoader.__iter__:
        raise _refusal(f"a {type(loader).__name__} makes its batches in a way of its own")
    if loader.batch_sampler is not None:
        return loader.batch_sampler
    lists = list(loader.sampler)
    if not all(isinstance(rows, Iterable) for rows in lists):
        raise _refusal("with batch_size=None, it does not say which rows a batch has")
    return lists


def _refusal(reason: str) -> TypeError:
    return TypeError(f"map_batches cannot take this DataLoader: {reason}. {STREAM_REMEDY}")


def _next(batches: Iterator[Any]) -> Batch | Exception:
    try:
        return Batch(next(batches), {})
    except Exception as error:
        del batches  # no traceback may hold it, as its workers end when it is freed
        clear_frames(error)
        return error


def _goes_on_after(found: Batch | Exception) -> bool:
    """An error that a worker reports takes its batch's turn. A timeout or a death takes none."""
    return isinstance(found, Batch) or "in DataLoader worker process" in str(found)
