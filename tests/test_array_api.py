import array_api_strict as strict
import dask.array as da
import numpy as np

import treecat

from .backends import assert_same, every_way, refusal


@every_way
def test_dask_stays_lazy(cat):
    computed = []

    def note(block):
        computed.append(1)
        return block

    x = da.arange(6, chunks=2).map_blocks(note, meta=np.empty(0, int))
    result, rows = cat(treecat.iter_batches((x, list(range(6))), 4, shuffle=True))
    treecat.describe(treecat.stack(treecat.unstack(result)))
    assert not computed
    assert result.compute().tolist() == rows


def test_an_unknown_length_is_refused():
    x = da.arange(6)
    assert "compute_chunk_sizes" in str(refusal(treecat.num_rows, x[x > 2]))


@every_way
def test_another_library_s_devices_are_kept_and_never_mixed(cat):
    x = strict.arange(4, device=strict.Device("device1"))
    assert cat(treecat.iter_batches(x, 3, shuffle=True)).device == x.device
    assert "device1" in str(refusal(cat, [x, strict.arange(4)]))
    assert cat([strict.arange(4)], device=x.device).device == x.device
    assert_same(cat([strict.arange(1), np.arange(1, 3)]), strict.arange(3))


def test_a_device_need_not_be_hashable(monkeypatch):
    monkeypatch.setattr(strict.Device, "__hash__", None)  # as CuPy's is not
    x = strict.arange(4)
    assert_same(treecat.take(x, [3, 0]), strict.asarray([3, 0]))
    assert_same(next(treecat.iter_batches(x, 4, sampler=[0, 1, 2, 3])), x)
