"""`map_batches` on a DataLoader, and torch's modes on the threads of `concurrency=`."""

import multiprocessing
import os

import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, Dataset, IterableDataset, TensorDataset

from treecat import FailedRows, load_partial, map_batches

from .backends import assert_same
from .test_job_changes import begin, refused, resume

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
any_workers = pytest.mark.parametrize("workers", [0, 2])
X = torch.arange(20)


class Numbers(Dataset):
    shift = 0

    def __init__(self, values=range(20), **bad):
        self.values, self.bad = values, bad

    def __len__(self):
        return len(self.values)

    def __getitem__(self, row):
        if row in self.bad.get("corrupt", ()):
            raise OSError(f"cannot decode {row}")
        if row in self.bad.get("ending", ()):
            raise StopIteration
        if row in self.bad.get("deadly", ()):
            os._exit(1)
        return self.values[row] + self.shift, f"row {row}"


def shift_in_worker(_):
    torch.utils.data.get_worker_info().dataset.shift = 100


def step(batch):
    return {"x": batch[0], "name": list(batch[1])}


def expected(rows):
    return {"x": X[rows], "name": [f"row {row}" for row in rows]}


@any_workers
def test_a_loader_s_rows_come_in_the_data_s_order(workers):
    options = {"in_order": False, "worker_init_fn": shift_in_worker} if workers else {}
    loader = DataLoader(Numbers(), 3, shuffle=True, num_workers=workers, **options)
    result = map_batches(step, loader, pad_last=True)
    assert_same(result, expected(range(20)) | {"x": X + 100 * bool(workers)})


def test_a_loader_keeps_its_sampler_and_its_collate_function():
    loader = DataLoader(range(9), 2, sampler=[7, 1, 7, 3, 5], drop_last=True, collate_fn=list)
    assert map_batches(list, loader) == [1, 3, 7, 7]
    loader = DataLoader(TensorDataset(X), None, sampler=BatchSampler(range(20), 8, False))
    assert_same(map_batches(lambda batch: batch[0], loader), X)


@any_workers
def test_corrupt_rows_are_set_apart_and_tried_again(workers, tmp_path):
    children = set(multiprocessing.active_children())
    loader = DataLoader(Numbers(corrupt=[2, 3, 17], ending=[9]), 4, num_workers=workers)
    with pytest.raises(FailedRows) as caught:
        resume(tmp_path, step, loader, max_failures=4, concurrency=2)
    assert list(caught.value.errors) == [2, 3, 9, 17]
    assert "cannot decode 17" in str(caught.value.errors[17])
    assert_same(caught.value.result, expected(sorted({*range(20)} - {2, 3, 9, 17})))
    assert set(multiprocessing.active_children()) <= children
    loader = DataLoader(Numbers(), 3, shuffle=True, num_workers=workers)
    assert_same(resume(tmp_path, step, loader), expected(range(20)))


def test_a_worker_that_dies_shifts_no_row():
    loader = DataLoader(Numbers(range(6), deadly=[3]), 2, num_workers=1)
    with pytest.raises(FailedRows) as caught:
        map_batches(step, loader, max_failures=1)
    assert_same(caught.value.result, expected([0, 1, 2, 4, 5]))


def test_an_error_in_reading_ends_a_job_that_allows_none(tmp_path):
    with pytest.raises(OSError, match="cannot decode 9"):
        map_batches(step, DataLoader(Numbers(corrupt=[9]), 4), directory=tmp_path)
    assert_same(load_partial(tmp_path)[1], expected(range(8)))


def test_a_data_set_may_only_grow_at_its_end(tmp_path):
    generator = torch.Generator().manual_seed(0)
    begin(tmp_path, step, DataLoader(Numbers(range(18)), 2, shuffle=True, generator=generator))
    highest = load_partial(tmp_path)[0].max()
    inserted = [*range(highest), -1, *range(highest, 18)]
    refused(tmp_path, "another step", step, DataLoader(Numbers(inserted), 2))
    refused(tmp_path, "other data", step, DataLoader(Numbers(range(17)), 2), version="1")
    assert_same(resume(tmp_path, step, DataLoader(Numbers(), 5)), expected(range(20)))


@pytest.mark.parametrize("place", [5, 14])
def test_a_bad_row_that_is_replaced_by_one_elsewhere_is_noticed(place, tmp_path):
    with pytest.raises(FailedRows):
        resume(tmp_path, step, DataLoader(Numbers(corrupt=[9]), 2), max_failures=1)
    values = [*range(9), *range(10, 20)]
    values.insert(place, -1)
    refused(tmp_path, "another step", step, DataLoader(Numbers(values), 2))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(X)

    def __len__(self):
        return len(X)


class Moving(DataLoader):
    def __iter__(self):
        return (batch + 1 for batch in super().__iter__())


@pytest.mark.parametrize(
    "data", [DataLoader(Stream(), 2), Stream(), Moving(X, 2), DataLoader(X, None), iter([X])]
)
def test_batches_without_row_numbers_are_sent_to_cat(data):
    with pytest.raises(TypeError, match=r"cat\(map\(fn, stream\)\)"):
        map_batches(len, data)


@pytest.mark.parametrize(
    "mode",
    [
        torch.enable_grad,
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu", torch.float16),
        lambda: torch.device("meta"),
    ],
)
def test_threads_inherit_torch_s_modes(mode):
    def modes(_):
        product = torch.ones(1, 1, requires_grad=True) @ torch.ones(1, 1)
        return str([product.requires_grad, product.is_inference(), product.dtype, product.device])

    with mode():
        assert map_batches(modes, range(4), 1, concurrency=2) == [modes(None)] * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_step_of_training_is_noticed_and_other_kernels_are_not(dtype, tmp_path):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 8)]
    model, x = torch.nn.Sequential(*layers).to(dtype), torch.randn(64, 64, dtype=dtype)
    with torch.no_grad():
        begin(tmp_path / "a", model, x, 16)
        begin(tmp_path / "b", model, x, 16)
        first = layers[0].float()
        wider = resume(tmp_path / "a", lambda x: model[1:](first(x.float()).to(dtype)), x, 1)
        torch.testing.assert_close(wider, model.to(dtype)(x), atol=0.02, rtol=0)
    model(x).sum().backward()
    torch.optim.SGD(model.parameters(), 0.001).step()
    refused(tmp_path / "b", "another step", torch.no_grad()(model), x, 16)
