"""What only a GPU shows. The rest of the suite runs on it as the backend "cuda"."""

from contextlib import contextmanager
from functools import partial

import pytest
import torch

import treecat

from .backends import assert_same, every_way, refusal
from .ranks import CHECKS
from .test_distributed import assert_passed, launch


@contextmanager
def no_synchronisation():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_nothing_waits_for_the_gpu():
    x = torch.rand(1000, 8, device="cuda")
    with no_synchronisation():
        for shuffle in (False, True):
            batches = treecat.iter_batches((x, x[0, 0]), 32, shuffle=shuffle)
            joined, _ = treecat.cat(batches)
        padded = treecat.cat([x, x[:, :2]], pad=0)
        stacked = treecat.stack(treecat.unstack(treecat.take(x, [3, 1])))
    assert [t.is_cuda for t in (joined, padded, stacked)] == [True] * 3


@every_way
def test_two_devices_are_an_error_that_names_both(cat):
    items = [torch.ones(2), torch.ones(2, device="cuda")]
    assert "is on cuda:0 but item 0 is on cpu" in str(refusal(cat, items))
    assert_same(cat(items, device="cuda"), torch.ones(4, device="cuda"))
    assert_same(cat(items, device="cpu"), torch.ones(4))


@pytest.mark.parametrize("prefetch", [0, 3])
def test_uploads_are_complete_while_the_gpu_is_busy(prefetch):
    x, sums = torch.arange(200).repeat_interleave(50_000).view(200, -1), []
    for batch in treecat.iter_batches(x, 4, device="cuda", prefetch=prefetch):
        torch.cuda._sleep(2_000_000)
        sums.append(batch.sum(1))
    assert_same(torch.cat(sums).cpu(), x.sum(1))


def test_a_stream_to_the_cpu_is_right_and_keeps_gpu_memory_flat(tmp_path):
    def outputs():
        for number in range(50):
            torch.cuda._sleep(2_000_000)
            yield torch.full((2**18,), number, dtype=torch.int32, device="cuda")

    expected = torch.arange(50, dtype=torch.int32).repeat_interleave(2**18)
    for options in ({"device": "cpu"}, {"directory": tmp_path}):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        assert torch.equal(treecat.cat(outputs(), **options), expected)
        assert torch.cuda.max_memory_allocated() - before <= 3 * 2**20


def test_map_batches_computes_on_the_gpu_and_comes_back():
    result = treecat.map_batches(lambda x: (x + 1, x.is_cuda), torch.arange(3), 2, device="cuda")
    assert_same(result, (torch.arange(1, 4), [True, True]))


@pytest.mark.parametrize("prefetch", [0, 2])
def test_padded_batches_go_to_the_gpu_and_come_back_in_order(prefetch, tmp_path):
    tokens = [[n] * (n % 9 + 1) for n in range(100)]
    batches = treecat.iter_batches(
        tokens, max_tokens=32, pad=0, to="torch", device="cuda", prefetch=prefetch
    )
    expected = torch.tensor(list(map(sum, tokens)))
    assert_same(treecat.map_batches(lambda ids: ids.sum(1), batches), expected.cuda())
    for options in ({"device": "cpu"}, {"directory": tmp_path, "resume": True}):
        assert_same(treecat.map_batches(lambda ids: ids.sum(1), batches, **options), expected)
    assert_same(treecat.load(tmp_path), expected)


@pytest.mark.parametrize("pad", [None, -1])
def test_outputs_on_the_gpu_are_trimmed_there(pad, tmp_path):
    tokens = [[n + 1] * (n % 9 + 1) for n in range(100)]
    batches = treecat.iter_batches(
        tokens, max_tokens=32, pad=0, widths=[4, 16], to="torch", device="cuda", prefetch=2
    )
    rows = [torch.tensor(row) + 1 for row in tokens]
    expected = rows if pad is None else treecat.stack(rows, pad=pad)
    job = partial(treecat.map_batches, lambda ids: ids + 1, batches, pad=pad)
    assert_same(job(trim=[()]), treecat.to_device(expected, "cuda"))
    assert_same(job(trim=[()], device="cpu"), expected)
    assert_same(job(trim=[()], directory=tmp_path), expected)
    assert "trim=" in str(refusal(job))


def test_ragged_whole_and_unsigned_tensors_on_the_gpu_are_cut():
    clips = [torch.ones(n, device="cuda") for n in (1, 3, 2)]
    data = {"clips": clips, "u": torch.arange(3).to("cuda", torch.uint16), "w": torch.ones(7)}
    options = {"pad": 0, "whole": ["w"], "device": "cuda", "sampler": [2, 0], "prefetch": 1}
    (batch,) = treecat.iter_batches(data, 2, **options)
    assert (batch["clips"].tolist(), batch["u"].tolist()) == ([[1, 1], [1, 0]], [2, 0])
    assert batch["w"].is_cuda
    assert [len(x) for x in treecat.rebatch(clips, 4)] == [4, 2]
    assert treecat.stack(iter([torch.ones(1)] * 2), device="cuda").is_cuda


def test_rows_that_are_made_on_the_gpu_are_prefetched():
    class Decoded:
        pass

    treecat.register_leaf(
        Decoded, cat=list, take=lambda _, rows: torch.tensor(rows).cuda(), length=lambda _: 4
    )
    batches = treecat.iter_batches(Decoded(), 2, device="cuda", prefetch=1)
    assert_same(treecat.cat(batches), torch.arange(4, device="cuda"))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs a second GPU")
def test_prefetched_batches_go_to_the_user_s_current_gpu():
    data = torch.ones(4), [torch.ones(n) for n in range(4)], torch.eye(4).to_sparse()
    with torch.cuda.device(1):
        for x, rows, sparse in treecat.iter_batches(data, 2, device="cuda", prefetch=2):
            assert {x.device.index, rows[0].device.index, sparse.device.index} == {1}


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_gpu_tensors_are_gathered(backend, tmp_path):
    if backend == "nccl" and torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs a GPU for each rank")
    outputs = launch(tmp_path, 2, CHECKS, backend, "cuda")
    for name in CHECKS:
        assert_passed(name, outputs)


def test_a_job_on_the_gpu_is_halved_stopped_and_resumed(tmp_path):
    model, x = torch.nn.Linear(8, 4).cuda().requires_grad_(False), torch.rand(40, 8)
    share = torch.cuda.mem_get_info()[0] // 10

    def step(batch, bad=None):
        _ = [torch.empty(share, dtype=torch.uint8, device="cuda") for _ in batch["x"]]
        assert bad not in batch["row"]
        return model(batch["x"])

    job = partial(treecat.map_batches, device="cuda", directory=tmp_path, resume=True)
    data = {"x": x, "row": range(40)}
    with pytest.raises(treecat.FailedRows) as caught:
        job(partial(step, bad=7), data, 16, max_failures=1)
    assert list(caught.value.errors) == [7]
    torch.testing.assert_close(job(step, data, 3), model(x.cuda()).cpu())
    torch.cuda.empty_cache()


def test_threads_inherit_the_stream_and_autocast():
    def modes(_):
        x = torch.ones(1, 1, device="cuda")
        return str([torch.cuda.current_stream(), (x @ x).dtype])

    with torch.cuda.stream(torch.cuda.Stream()), torch.autocast("cuda", torch.bfloat16):
        assert treecat.map_batches(modes, range(4), 1, concurrency=2) == [modes(None)] * 4
