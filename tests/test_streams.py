import copy
import pickle
import weakref

import numpy as np
import pytest

import treecat

from .backends import assert_same, collected, refusal, streamed, values_of

both_ways = pytest.mark.parametrize("cat", [streamed, collected])


@both_ways
@pytest.mark.only("numpy", "torch", "cuda", "strict")
def test_a_reused_buffer_gives_the_right_values(cat, xp):
    def refilled():
        item = {"x": xp.arange(2), "loss": xp(0, "int32"), "ids": [0], "rows": [[0]]}
        for number in range(3):
            item["x"][...] = item["loss"][...] = item["ids"][0] = item["rows"][0][0] = number
            yield item

    arrays = {"x": xp([0, 0, 1, 1, 2, 2], "int32"), "loss": xp.arange(3)}
    assert_same(cat(refilled()), arrays | {"ids": [0, 1, 2], "rows": [[0], [1], [2]]})


@both_ways
def test_a_view_does_not_keep_its_base_alive(cat):
    bases = []

    def view(number):
        assert sum(base() is not None for base in bases) <= (cat is collected)
        base = np.full(1000, number)
        bases.append(weakref.ref(base))
        return {"x": base[:1], "boxes": [base[:1], base[:2]], "masked": np.ma.array(base)[:1]}

    assert cat(map(view, range(4)))["x"].tolist() == [0, 1, 2, 3]


def test_a_bad_item_fails_before_the_next_is_asked_for():
    items = iter([np.ones((1, 2)), np.ones((1, 3)), "not reached"])
    refusal(treecat.cat, items)
    assert list(items) == ["not reached"]


def test_an_exception_from_the_iterator_passes_through():
    with pytest.raises(ZeroDivisionError):
        treecat.cat(1 / number for number in (1, 0))


@pytest.mark.parametrize("rows", [2, 3_000_000])
def test_a_failed_add_leaves_the_collector_as_it_was(xp, rows):
    collector = treecat.Collector(pad=0)
    ring = {"other": xp.arange(2)}
    ring["ring"] = ring
    refusal(collector.add, ring)
    good = {"x": xp.arange(rows, 2), "ids": ["a"], "n": 1, "last": xp.arange(1)}
    collector.add(good)
    for x in (good["x"], xp.arange(1, 5), xp.arange(1, 2, dtype="uint8")):
        assert refusal(collector.add, good | {"x": x, "last": None}).index == 1
    collector.add(good)
    assert len(collector) == 2
    assert_same(collector.result(), treecat.cat([good, good]))


@pytest.mark.only("numpy", "torch")
@pytest.mark.parametrize("rows", [2, 5_000_000])
def test_results_are_independent_of_each_other_and_of_later_items(xp, rows):
    collector = treecat.Collector()
    collector.add((xp.arange(rows), [[1]]))
    first, second = collector.result(), collector.result()
    first[0][...] = -1
    first[1][0].append(2)
    collector.add((xp.arange(rows, start=rows), [[3]]))
    assert_same(collector.result(), (xp.arange(2 * rows), [[1], [3]]))
    assert_same(second, (xp.arange(rows), [[1]]))
    assert (values_of(first[0]) == -1).all()


@pytest.mark.parametrize("rows", [1, 5_000_000])
def test_a_copy_of_a_collector_goes_on_by_itself(rows):
    holder = {"collector": treecat.Collector(pad=0)}
    original = holder["collector"]
    original.add((np.ones((rows, 1)), ["a"]))
    twin = copy.deepcopy(holder)["collector"]
    twin.add((np.full((1, 2), 2.0), ["b"]))
    original.add((np.full((1, 1), 3.0), ["c"]))
    assert_same(treecat.take(twin.result()[0], slice(-2, None)), np.array([[1.0, 0], [2, 2]]))
    assert (original.result()[0][-2:].tolist(), original.result()[1]) == ([[1], [3]], ["a", "c"])
    with pytest.raises(TypeError, match="result"):
        pickle.dumps(original)
    assert len(pickle.loads(pickle.dumps(treecat.Collector()))) == 0


def test_progress_shows_a_total_where_there_is_one(capsys):
    assert treecat.cat([[1]] * 3, progress=True) == [1, 1, 1]
    assert "3/3" in capsys.readouterr().err
    treecat.cat(iter([1] * 3), progress=True)
    assert "3batch" in capsys.readouterr().err
    treecat.map_batches(len, [1] * 7, 2, progress=True)
    assert "7/7" in capsys.readouterr().err
