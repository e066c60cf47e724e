"""What each process of a real group does. `test_distributed.py` starts them."""

import os
import sys
import time
import traceback
from datetime import timedelta
from types import MappingProxyType

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed import functional_collectives
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.utils.data import DataLoader, DistributedSampler

import treecat
from treecat.distributed import _channel, _team, all_gather, gather, map_batches

from .backends import assert_same, refusal
from .trees import Custom, Pair, Record

DEVICE = os.environ.get("RANKS_DEVICE", "cpu")
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def arange(*shape, start=0):
    return torch.arange(start, start + np.prod(shape, dtype=int), device=DEVICE).reshape(shape)


def everything(rank, scale):
    rows = scale * (rank + 1)
    image = arange(rows, 2, 2, 3, start=rank).contiguous(memory_format=torch.channels_last)
    tree = {
        "x": arange(rows, 3, start=rank),
        "twin": arange(rows, 3, start=-rank),
        "widened": arange(rows).to(torch.int32 if rank else torch.int64),
        "numpy": Pair(
            np.arange(2 * rows).reshape(2, rows).T + rank, np.full(rows, "a" * (rank + 1))
        ),
        "odd": Record(arange(rows).bfloat16(), MappingProxyType({"image": image})),
        "ragged": arange(rows, rank + 1),
        "sparse": torch.eye(2).to_sparse(),
        "names": [f"rank {rank}"] * (rank + 1),
        "boxes": [arange(n * scale, 4) for n in (1, 2)],
        "rest": Custom(arange(start=rank), (rank, None)),
    }
    return dict(reversed(tree.items())) if rank % 2 else tree


@check
def gathering_equals_cat(rank, world):
    for scale in (1, 40_000):
        expected = treecat.cat([everything(other, scale) for other in range(world)], pad=-1)
        own = everything(rank, scale)
        assert_same(all_gather(own, pad=-1), expected)
        assert_same(gather(own, world - 1, pad=-1), expected if rank == world - 1 else None)
        assert_same(own, everything(rank, scale))


@check
def large_arrays_land_in_a_result_of_their_own(rank, world):
    x = arange(100_000, start=100_000 * rank)
    first, second = all_gather((x, x))
    first += 1
    assert_same(second, arange(100_000 * world))
    assert_same(x, arange(100_000, start=100_000 * rank))


@check
def a_rank_may_have_nothing(rank, world):
    tree = {"x": arange(100_000), "rank": rank}
    assert_same(all_gather(tree if rank == 1 else None), {"x": tree["x"], "rank": [1]})
    assert_same(
        all_gather(arange(2, 2) if rank else torch.tensor([], device=DEVICE))[:2], arange(2, 2)
    )
    assert all_gather(None) is None


@check
def an_index_restores_the_data_set_s_order(rank, world):
    rows = list(DistributedSampler(range(11)))
    tree = {
        "x": arange(11)[rows],
        "names": list(map(str, rows)),
        "loss": arange(start=rank),
        "n": 1,
    }
    expected = {"x": arange(11), "names": list(map(str, range(11))), "loss": arange(world)}
    assert_same(all_gather(tree, index=rows), expected | {"n": [1] * world})
    assert refusal(all_gather, tree, index=rows[: len(rows) - rank]).index == 1
    assert refusal(all_gather, tree, index=None if rank else rows).index == 1


@check
def own_rows_keep_their_gradient(rank, world):
    for rows in (2, 100_000):
        x = torch.ones(rows, device=DEVICE, requires_grad=True)
        all_gather(2 * x).sum().backward()
        assert (x.grad == 2).all()


@check
def map_batches_equals_one_process(rank, world):
    seen = []

    def step(batch):
        x, names = batch
        seen.extend(x.tolist())
        layers = [x[:, None].expand(-1, 2)] * 5
        odd = names[0] if x[0] > 7 else None
        return {"x": x, "names": names, "layers": layers, "loss": x.sum(), "odd": odd}

    for rows, size in ((11, 2), (12, 4), (1, 4)):
        data = arange(rows), list(map(str, range(rows)))
        expected = treecat.map_batches(step, data, size)
        seen.clear()
        assert_same(map_batches(step, data, size), expected)
        assert all_gather(seen) == list(range(rows))
    assert map_batches(len, arange(7), 64) == {2: [4, 3], 3: [3, 2, 2]}[world]
    x = arange(2, 9)
    assert_same(map_batches(lambda b: b, x, 2, dim=1, pad_last=True), x)
    assert_same(map_batches(lambda b: b[0, 0], x, 2, dim=1), x[0, ::2])


@check
def a_mismatch_raises_on_every_rank(rank, world):
    last = rank == world - 1
    for rows in (1, 100_000):
        for collect in (all_gather, gather):
            error = refusal(collect, {"x": arange(rows, 2 + last)})
            assert error.path == ("x",)
            assert f"rank {world - 1} has shape" in str(error)
    assert "cannot send" in str(refusal(all_gather, (lambda: 0) if last else 1))
    with pytest.raises(ValueError, match="another dst"):
        gather(1, dst=int(last))
    with pytest.raises((ValueError, RuntimeError), match="pad_side"):
        all_gather(1, pad_side="top" if last else "left")
    with pytest.raises(ValueError, match="same data"):
        map_batches(len, arange(5 + last), 2)
    with pytest.raises(ValueError, match="another order"):
        map_batches(len, sorted("abc", reverse=last), 2)
    assert map_batches(len, {"x": arange(9), "rank": rank}, 3) == [2] * 3
    assert all_gather(rank) == list(range(world))


@check
def an_exception_stops_every_rank_long_before_the_end(rank, world):
    calls = []

    def step(x):
        calls.append(1)
        time.sleep(0.01)
        return 1 / (rank != 1 or len(calls) < 5)

    with pytest.raises(ZeroDivisionError if rank == 1 else RuntimeError) as caught:
        map_batches(step, arange(3000), 1)
    assert "rank 1" in str(caught.value) + "".join(getattr(caught.value, "__notes__", []))
    assert len(calls) < 200
    assert all_gather(rank) == list(range(world))


@check
def a_subgroup_goes_by_global_ranks(rank, world):
    members = list(range(1, world))
    group = dist.new_group(members)
    if rank in members:
        assert all_gather(rank, group=group) == members
        assert gather(rank, dst=1, group=group) == (members if rank == 1 else None)
        assert_same(map_batches(lambda x: x, arange(5), 2, group=group), arange(5))
    else:
        with pytest.raises(ValueError, match="not in the group"):
            all_gather(rank, group=group)


@check
def siblings_take_the_same_options(rank, world):
    rows = list(DistributedSampler(range(11)))
    tree = {"x": arange(2, 11)[:, rows], "losses": [0.5] * 9}
    assert 'whole=["losses"]' in str(refusal(all_gather, tree, index=rows, dim=1))
    found = all_gather(tree, index=rows, dim=1, whole=["losses"])
    assert_same(found, {"x": arange(2, 11), "losses": [[0.5] * 9] * world})
    assert all_gather(arange(2), device="meta").is_meta
    assert all_gather(arange(2), device="cpu").is_cpu
    with pytest.raises(ValueError, match="counts from 0"):
        all_gather(arange(3), index=range(3))


class Tagged(torch.Tensor):
    pass


@check
def odd_tensors_keep_their_values(rank, world):
    for rows in (0, 1, 100_000):
        assert_same(all_gather(arange(rows, 3)[:, 1]), arange(rows, 3)[:, 1].repeat(world))
    x = torch.ones(100_000, device=DEVICE, requires_grad=True)
    (slope,) = torch.autograd.grad(x.abs().sum(), x, create_graph=True)
    assert not all_gather(torch.autograd.grad(slope.sum(), x)[0].detach()).any()
    tagged = arange(2).as_subclass(Tagged)
    tagged.unit = "m"
    found = all_gather(tagged)
    assert (type(found), found.unit, found.device) == (Tagged, "m", tagged.device)


@check
def wrappers_give_their_values_or_are_refused(rank, world):
    if DEVICE == "cpu":
        time.sleep(0.3 * rank)  # so that the first rank's sum is not ready
        pending = functional_collectives.all_reduce(torch.ones(2), "sum", dist.group.WORLD)
        assert all_gather(pending).tolist() == [world] * 2 * world
        spread = distribute_tensor(arange(6), init_device_mesh("cpu", (world,)), [Shard(0)])
        assert "full_tensor()" in str(refusal(all_gather, spread))


@check
def batches_are_shared_by_their_cost(rank, world):
    tokens, costs = [[n] * (1 + n * n % 31) for n in range(90)], []

    def step(ids):
        costs.append(ids.numel())
        return {"ids": ids, "first": ids[:, 0].tolist(), "n": len(ids), "loss": ids.sum()}

    def batches(**options):
        return treecat.iter_batches(tokens, max_tokens=64, pad=0, to="torch", **options)

    for options in ({}, {"shuffle": True, "seed": 0}):
        expected = treecat.map_batches(step, batches(**options), pad=0)
        costs.clear()
        assert_same(map_batches(step, batches(**options), pad=0), expected)
        loads = all_gather(sum(costs))
        assert max(loads) - min(loads) <= 64
    np.random.seed(rank)
    with pytest.raises(ValueError, match="seed="):
        map_batches(step, batches(shuffle=True), pad=0)
    kept = map_batches(lambda x: x[x % 3 == 0], arange(20), 4, aligned=False)
    assert kept.tolist() == [*range(0, 20, 3)]


@check
def outputs_of_padded_batches_are_those_of_one_process(rank, world):
    tokens = [[n + 1] * length for n, length in enumerate([1, 2, 3, 1, 4, 2])]

    def batches(size=2, **options):
        return treecat.iter_batches(tokens, size, pad=0, to="torch", device=DEVICE, **options)

    for options in ({}, {"pad": -1}, {"pad": -1, "pad_side": "left"}):
        expected = treecat.map_batches(lambda ids: ids + 1, batches(), trim=[()], **options)
        found = map_batches(lambda ids: ids + 1, batches(max_tokens=4), trim=[()], **options)
        assert_same(found, expected)
    # Each rank sees only one width.
    assert "trim=" in str(refusal(map_batches, lambda ids: ids + 1, batches(6 // world), pad=0))
    assert map_batches(lambda ids: int(ids[0, 0]), batches(1, max_tokens=4)) == [1, 2, 3, 4, 5, 6]


@check
def a_list_that_is_unclear_on_one_rank_is_read_as_on_another(rank, world):
    found = map_batches(lambda x: {"x": x, "layers": [x] * 4}, arange(10), 4)
    assert_same(found["layers"], [arange(10)] * 4)


@check
def staged_transfers_equal_direct_ones(rank, world):
    """A stand-in for NCCL, which moves only what is on its device, through a small buffer."""
    sizes = []

    def start(channel, data, *arguments, start=_channel.Channel._start):
        sizes.append(len(data))
        assert data.untyped_storage().data_ptr() == channel._staging.data_ptr()
        return start(channel, data, *arguments)

    if DEVICE == "cpu":
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_channel, "STAGING_BYTES", 200_000)
            patch.setattr(_channel.Channel, "_wire", lambda *_: torch.device("cpu", 0))
            patch.setattr(_channel.Channel, "_start", start)
            gathering_equals_cat(rank, world)
            assert max(sizes) == 200_000
            if rank == 1:
                patch.setattr(_channel, "STAGING_BYTES", 2**60)
            with pytest.raises(RuntimeError, match="alloc"):
                all_gather(arange(100_000))
        assert all_gather(rank) == list(range(world))


@check
def many_outputs_travel_in_rounds(rank, world):
    batches = treecat.iter_batches(arange(50, 3), 4, lengths=np.arange(50) % 7)
    expected = treecat.map_batches(lambda x: (x, x.sum()), batches)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_team, "ROUND_BYTES", 100)
        assert_same(map_batches(lambda x: (x, x.sum()), batches), expected)
        assert_same(
            map_batches(lambda x: x[1:], arange(50), 25, aligned=False)[24], arange(start=26)
        )


@check
def failed_rows_are_those_of_all_ranks(rank, world):
    def step(x, bad=(1, 18), scale=2):
        if set(bad) & set(x.tolist()):
            raise ValueError(lambda: "cannot be pickled")
        return scale * x.to(DEVICE)

    good = [row for row in range(20) if row not in (1, 18)]
    loader, directory = (
        DataLoader(torch.arange(20), 3),
        f"{sys.argv[2]}-job",
    )  # beside the group's store
    for where in ({"device": "cpu"}, {"directory": directory, "resume": True}):
        with pytest.raises(treecat.FailedRows) as caught:
            map_batches(step, loader, max_failures=2, concurrency=2, **where)
        assert (list(caught.value.errors), caught.value.rows.tolist()) == ([1, 18], good)
        assert_same(caught.value.result, 2 * torch.tensor(good))
    with pytest.raises((ValueError, RuntimeError), match="another step"):
        map_batches(lambda x: step(x, (), 2 + rank), loader, **where)
    for size in (2, 5):
        found = map_batches(lambda x: step(x, ()), torch.arange(20), size, **where)
        assert_same(found, 2 * torch.arange(20))
    with pytest.raises(treecat.FailedRows, match="stopped") as caught:
        map_batches(lambda x: step(x, range(0, 9000, 10)), arange(9000), 1, max_failures=5)
    assert len(caught.value.rows) < 200


@check
def rows_that_one_rank_cannot_read_keep_the_ranks_in_step(rank, world):
    class Unreadable:
        def __len__(self):
            return 30

        def __getitem__(self, row):
            if row < 4:
                raise StopIteration
            return row

    treecat.register_leaf(
        Unreadable,
        cat=list,
        take=lambda data, rows: [1 // int(row > 3) for row in np.arange(30)[rows]],
        length=len,
    )
    for arguments in ([Unreadable(), 1], [DataLoader(Unreadable(), 1)]):
        with pytest.raises(treecat.FailedRows) as caught:
            map_batches(lambda x: x, *arguments, max_failures=9)
        assert (list(caught.value.errors), len(caught.value.result)) == ([0, 1, 2, 3], 26)


def stored_job(rank, world):
    """Fails at a row that the environment names, and prints the first row of each batch."""

    def step(rows):
        1 / (int(os.environ["FAILS_AT"]) not in rows)
        print(f"ran {rows[0]}", flush=True)
        return {"x": torch.from_numpy(rows) * 2, "ids": rows.tolist(), "n": int(rows[0])}

    batches = treecat.iter_batches(np.arange(40), 2, lengths=np.arange(40) % 5)
    found = map_batches(step, batches, directory=os.environ["JOB"], resume=True, version="1")
    firsts = [int(rows[0]) for rows in sorted(batches, key=min)]
    assert_same(found, {"x": torch.arange(40) * 2, "ids": [*range(40)], "n": firsts})


def a_killed_rank_ends_the_others(rank, world):
    if rank == 1:
        os._exit(0)
    with pytest.raises(RuntimeError):
        map_batches(len, arange(9), 1)


def jax_and_tables_travel_too(rank, world):
    import jax.numpy as jnp
    import pandas as pd

    def tree(rank):
        return jnp.arange(100_000 + rank), pd.DataFrame({"a": np.arange(100_000) + rank, "b": "x"})

    found, expected = all_gather(tree(rank)), treecat.cat(map(tree, range(world)))
    assert_same(found[0], expected[0])
    pd.testing.assert_frame_equal(found[1], expected[1])
    batches = treecat.iter_batches(np.arange(7), 2, lengths=np.arange(7) % 3)
    pd.testing.assert_series_equal(map_batches(pd.Series, batches), pd.Series(np.arange(7)))


if __name__ == "__main__":
    backend, store, rank, world, *names = sys.argv[1:]
    rank, world = int(rank), int(world)
    if DEVICE == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group(backend, f"file://{store}", timedelta(seconds=60), world, rank)
    try:
        for name in names:
            globals()[name](rank, world)
            print("passed", name, flush=True)
    except BaseException:
        traceback.print_exc()
    sys.stdout.flush()
    os._exit(0)  # a peer may be gone, and then an orderly shutdown waits for it
