"""Declarations and types decide what data means. Sizes that happen to match do not."""

import array
from dataclasses import dataclass

import numpy as np
import pytest

import treecat
from treecat import iter_batches, map_batches, take

from .backends import assert_same, collected, every_way, refusal, streamed


def zeros(*shape):
    return np.zeros(shape, "float32")


def shapes(arrays):
    return [np.shape(x) for x in arrays]


def test_one_grey_image_among_colour_ones_is_a_row():
    images = [zeros(8, 8, 3)] * 9 + [zeros(8, 8)]
    assert map_batches(lambda batch: [x.ndim for x in batch], images, 4) == [3] * 9 + [2]
    assert "lists=" in str(refusal(treecat.num_rows, images))
    assert "lists=" in str(refusal(map_batches, len, images, 4, aligned=False))


@every_way
def test_clips_of_two_dtypes_are_rows_beside_their_labels(cat):
    def item(a, b):
        return {"wave": [zeros(a), np.zeros(b)], "y": np.arange(2)}

    assert shapes(cat([item(5, 7), item(3, 4)])["wave"]) == [(5,), (7,), (3,), (4,)]


@every_way
def test_an_empty_list_among_arrays_has_length_zero(cat):
    assert shapes(cat([[[], zeros(1, 2)]] * 2)) == [(0,), (1, 2)] * 2
    assert len(cat([[{"boxes": []}, {"boxes": zeros(1, 4)}]] * 2)) == 4


@every_way
def test_fields_that_were_told_by_their_kinds_must_keep_them(cat):
    first = [zeros(5), np.zeros(5)]
    assert shapes(cat([first, [zeros(3), np.zeros(3)], [zeros(0), zeros(0)]])) == [(8,), (8,)]
    for later in ([zeros(3), zeros(3)], [zeros(3), np.zeros(4)]):
        error = refusal(cat, [first, first, later])
        assert (error.index, 'lists={(): "rows"}' in str(error)) == (2, True)


@every_way
def test_positions_that_keep_their_own_shapes_are_fields(cat):
    batches = [[zeros(n, 3), zeros(n, 1)] for n in (4, 4, 2)]
    assert shapes(cat(batches)) == [(10, 3), (10, 1)]
    assert shapes(cat(batches[:1] * 20)) == [(80, 3), (80, 1)]
    images = [[zeros(3, h, 4), zeros(3, h + 1, 4)] for h in (4, 7)]
    assert "lists=" in str(refusal(cat, images))
    assert len(cat([*images, images[0][:1]])) == 5


@every_way
def test_a_join_looks_at_eight_items_before_it_asks(cat):
    def item(rows):
        return {"y": zeros(rows), "layers": [zeros(rows, 2)] * 4}

    assert shapes(cat([item(4)] * 7 + [item(2)])["layers"]) == [(30, 2)] * 4
    error = refusal(cat, [item(4)] * 8 + [item(2)])
    assert 'lists={"layers": "fields"}' in str(error)


@pytest.mark.parametrize("cat", [streamed, collected])
def test_items_that_are_held_back_are_copied_and_checked(cat):
    def refilled():
        item = {"y": zeros(2), "pair": [zeros(2), zeros(2)]}
        for number in range(3):
            item["y"][:] = item["pair"][0][:] = number
            yield item
        yield {"y": zeros(1), "pair": [zeros(1), zeros(1)]}

    result = cat(refilled())
    assert result["y"].tolist() == result["pair"][0].tolist() == [0, 0, 1, 1, 2, 2, 0]
    items = iter([{"y": zeros(2), "pair": [zeros(2)] * 2}, {"y": zeros(2)}, "not reached"])
    assert refusal(cat, items).index == 1
    assert list(items) == ["not reached"]


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("counts", [[0, 0, 3, 1], [100] * 4, [2, 2, 4, 1], [1, 1, 1, 3]])
def test_detections_give_a_dict_for_each_image(counts, size):
    def detect(ids):
        found = [{"boxes": zeros(counts[i], 4), "scores": zeros(counts[i])} for i in ids]
        return {"id": ids, "found": found}

    result = map_batches(detect, np.arange(4), size)
    assert [len(image["boxes"]) for image in result["found"]] == counts


@pytest.mark.parametrize(
    "data",
    [
        [zeros(2), zeros(2), zeros(3)],
        [zeros(5)],
        [zeros(5)] * 3,
        [zeros(3, height, 4) for height in (2, 3, 4)],
    ],
)
def test_map_batches_reads_a_list_of_samples_as_rows(data):
    assert_same(map_batches(lambda batch: [2 * x for x in batch], data, 2), data)


def test_layers_are_fields_even_if_as_many_as_the_batch_s_rows():
    result = map_batches(lambda x: {"logits": x, "layers": [x] * 4}, zeros(10, 3), 4)
    assert shapes(result["layers"]) == [(10, 3)] * 4


def test_a_long_list_of_records_is_rows():
    assert len(take([{"s": zeros(4), "a": 1}] * 100, [0, 1])) == 2
    layers = {"names": list("abc"), "layers": [zeros(3, 2)] * 20}
    assert shapes(take(layers, [0])["layers"]) == [(1, 2)] * 20
    assert "lists=" in str(refusal(take, {"y": zeros(20), "layers": [zeros(20)] * 20}, [0]))


@every_way
@pytest.mark.parametrize("lists", [None, "rows"])
def test_names_beside_a_list_of_predictions_stay_in_order(cat, lists):
    items = [{"name": names, "pred": [0.5] * 2} for names in (("a", "b"), ("c", "d"))]
    assert cat(items, lists=lists)["name"] == list("abcd")


@every_way
def test_lists_governs_tuples_of_scalars(cat):
    assert cat([(0.5, 0.9)] * 2) == ([0.5, 0.5], [0.9, 0.9])
    assert cat([{"y": (1, 2)}, {"y": (3,)}], lists="rows") == {"y": [1, 2, 3]}
    item = {"x": zeros(2), "cols": ("a", "b")}
    assert cat([item] * 2, lists="fields")["cols"] == (["a", "a"], ["b", "b"])


@every_way
def test_an_option_for_the_lists_does_not_silently_turn_a_tuple(cat):
    batch = [zeros(2), zeros(2), ("a", "b")]
    assert cat([batch] * 2, lists="fields")[2] == list("abab")
    item = {"boxes": [zeros(3, 4)] * 3, "y": zeros(3), "metrics": (0.5, 0.9)}
    assert 'lists={"metrics": "fields"}' in str(refusal(cat, [item] * 2, lists="rows"))
    assert "lists=" in str(refusal(cat, [{"boxes": item["boxes"], "m": (0.5, 0.9)}], lists="rows"))
    assert_same(cat([(np.array(1), np.array(2))], lists="rows"), (np.array([1]), np.array([2])))
    lists = {(): "rows", "metrics": "fields"}
    assert cat([item] * 2, lists=lists)["metrics"] == ([0.5] * 2, [0.9] * 2)


def test_a_short_tuple_as_long_as_the_data_is_asked_about():
    data = {"x": zeros(3, 2), "cols": ("a", "b", "c")}
    assert 'whole=["cols"]' in str(refusal(take, data, [2, 0]))
    assert take(data, [2, 0], whole=["cols"])["cols"] is data["cols"]
    assert take(data, [2, 0], lists={"cols": "rows"})["cols"] == ["c", "a"]
    assert take(data | {"x": zeros(4, 2)}, [2, 0])["cols"] == data["cols"]


@pytest.mark.parametrize("label", [int, str, np.array, lambda n: {"n": n}, lambda n: (n, n)])
def test_a_long_tuple_from_zip_is_cut_with_its_rows(label):
    xs, ys = zip(*[(np.array([n]), label(n)) for n in range(40)])
    for batch in iter_batches({"x": np.stack(xs), "y": ys, "size": (8, 8)}, 8, shuffle=True):
        assert_same(batch["y"], [label(n) for n in batch["x"][:, 0].tolist()])
        assert batch["size"] == (8, 8)


def test_a_tuple_by_itself_is_rows():
    assert map_batches(lambda batch: batch, ("a", "b", "c"), 2) == ["a", "b", "c"]
    assert take((("a", "b", "c"), (1, 2, 3)), [2]) == (["c"], [3])


@pytest.mark.parametrize("rows", [range(10, 15), array.array("i", range(10, 15))])
def test_a_range_and_an_array_are_cut(rows):
    for shuffle in (False, True):
        found, order = treecat.cat(iter_batches((rows, np.arange(5)), 2, shuffle=shuffle))
        assert found == (order + 10).tolist()
    assert (take(rows, -1), take((rows, rows), slice(2))) == (14, ([10, 11], [10, 11]))
    assert len(iter_batches(range(10**15), 10)) == 10**14


class Sequence:
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return 0


@pytest.mark.parametrize(
    "value", [Sequence(), {1: 2}.values(), (n for n in range(3)), bytearray(3)]
)
def test_an_unknown_sequence_is_refused_unless_it_is_whole(value):
    data = {"x": value, "y": zeros(3)}
    message = str(refusal(iter_batches, data, 2))
    assert all(word in message for word in (type(value).__name__, "register_leaf", 'whole=["x"]'))
    assert next(iter_batches(data, 2, whole=["x"]))["x"] is value


def test_scalars_that_can_be_indexed_are_passed_on():
    settings = {"text": "abc", "dtype": np.dtype("f4"), "number": np.float64(1), "tags": {"a"}}
    assert take({"y": zeros(3), "settings": settings}, [0])["settings"] == settings


@every_way
def test_whole_gives_a_copy_for_each_item(cat):
    items = [{"x": zeros(1), "info": info} for info in ({"a": zeros(2)}, {}, None, zeros(3))]
    result = cat(items, whole=["info"])
    assert_same(result["info"], [item["info"] for item in items])
    assert result["info"][0]["a"] is not items[0]["info"]["a"]
    assert 'whole=["info"]' in str(refusal(cat, items[:2]))
    assert "'inf'" in str(refusal(cat, items[:1], whole=["inf"]))
    assert_same(cat([zeros(1), "a"], whole=[()]), [zeros(1), "a"])


def test_stack_names_whole_for_what_varies():
    steps = [{"info": info, "boxes": zeros(n, 4)} for n, info in enumerate([{}, {"done": 1}])]
    assert 'whole=["info"]' in str(refusal(treecat.stack, steps, whole=["boxes"]))
    assert 'whole=["boxes"]' in str(refusal(treecat.stack, steps, whole=["info"]))
    rollout = treecat.stack(iter(steps), whole=["info", "boxes"])
    assert (rollout["info"], shapes(rollout["boxes"])) == ([{}, {"done": 1}], [(0, 4), (1, 4)])


def test_class_weights_are_passed_on_with_whole():
    data = {"x": zeros(5), "weights": zeros(3)}
    assert "whole=" in str(refusal(iter_batches, data, 2))
    options = {"whole": ["weights"]}
    assert all(b["weights"] is data["weights"] for b in iter_batches(data, 2, **options))
    assert treecat.num_rows(data, **options) == len(treecat.unstack(data, **options)) == 5
    assert map_batches(lambda b: b["x"] + len(b["weights"]), data, 2, **options).tolist() == [3] * 5
    assert "ndarray" in treecat.describe(data, **options)


@every_way
def test_dim_goes_by_path(cat, xp):
    data = {"out": xp.arange(5, 2), "state": (xp.arange(3, 5), xp.arange(3, 5, 2))}
    dim = {"state": 1}
    assert_same(cat(iter_batches(data, 2, dim=dim), dim), data)
    assert_same(treecat.stack(treecat.unstack(data, dim), dim), data)
    assert "'stat'" in str(refusal(cat, [data], {"stat": 1}))


def test_map_batches_names_the_remedy_for_rows_that_are_not_the_batch_s():
    def state(x):
        return x, np.stack([x, x, x])

    assert "dim={1: 1}" in str(refusal(map_batches, state, zeros(8, 5), 4))
    assert map_batches(state, zeros(7, 5), 4, dim={1: 1})[1].shape == (3, 7, 5)
    assert "dim={1: 1}" in str(refusal(treecat.cat, [state(zeros(n, 5)) for n in (4, 3)]))
    error = refusal(map_batches, lambda x: {"kept": x[x != 5]}, np.arange(8), 4)
    assert (error.index, "aligned=False" in str(error), "dim=" in str(error)) == (1, True, False)
    assert len(map_batches(lambda x: x[x != 5], np.arange(8), 4, aligned=False)) == 7
    counts = map_batches(lambda x: {"h": np.bincount(x % 3)}, np.arange(8), 4, whole=["h"])
    assert_same(counts["h"], [np.array([2, 1, 1]), np.array([1, 2, 1])])


@every_way
def test_steps_of_different_numbers_name_whole(cat):
    outputs = [{"scores": (zeros(2, 5),) * steps} for steps in (2, 3)]
    assert 'whole=["scores"]' in str(refusal(cat, outputs))
    assert [len(scores) for scores in cat(outputs, whole=["scores"])["scores"]] == [2, 3]


def test_lists_that_another_dim_could_misalign_are_refused():
    steps = [{"reward": zeros(3), "tags": list("abc")} for _ in range(3)]
    assert 'dim={"tags": 0}' in str(refusal(treecat.stack, steps, 1))
    assert 'dim={"tags": 0}' in str(refusal(take, treecat.stack(steps), 0, 1))
    assert treecat.stack(steps, {"reward": 1})["tags"] == [list("abc")] * 3


class Named(np.ndarray):
    pass


def named(values, name):
    result = np.array(values).view(Named)
    result.name = name
    return result


@every_way
def test_a_subclass_s_attributes_are_kept_only_where_all_agree(cat):
    result = cat([named([1], "a"), named([2], "a")])
    assert (type(result), result.name, result.tolist()) == (Named, "a", [1, 2])
    for other in (named([2], "b"), np.array([2])):
        assert "'name'" in str(refusal(cat, [named([1], "a"), other]))
        assert "'name'" in str(refusal(treecat.stack, [other, named([1], "a")]))


@dataclass
class Addable:
    values: list

    def __radd__(self, other):
        raise AssertionError("No method of a row may run.")


@every_way
def test_a_row_s_methods_do_not_run(cat):
    row = Addable([1])
    result = cat([[0.0] * 40 + [row]])
    assert result[40] == row
    assert result[40].values is not row.values


@every_way
def test_a_bool_fills_only_boolean_arrays(cat, xp):
    assert "value to fill with" in str(refusal(cat, [xp.arange(1, 1), xp.arange(1, 2)], pad=True))
    masks = [xp(np.zeros((1, n), bool)) for n in (1, 2)]
    assert_same(cat(masks, pad=True), xp([[False, True], [False, False]]))


def test_an_empty_sample_is_blamed_rightly():
    for items in ([[], [1, 2]], iter([[], [1, 2]]), [zeros(0), zeros(2)]):
        assert "item 1 has shape (2,) but item 0 has (0,)" in str(refusal(treecat.stack, items))
    assert_same(treecat.stack([[], []], pad=-1), np.zeros((2, 0), "int64"))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: treecat.cat(x, x), "dim"),
        (lambda x: treecat.cat({"a": x}, {"a": x}), "dim"),
        (lambda x: treecat.stack([x], x), "dim"),
        (lambda x: take(x, [0], 1.0), "dim"),
        (lambda x: iter_batches(2, x), "batch_size"),
        (lambda x: map_batches(len, 2, x), "batch_size"),
        (lambda x: map_batches(x, len, 2), "fn"),
        (lambda x: iter_batches(x, 2, shuffle=True, seed=x), "seed"),
        (lambda x: iter_batches(x, 2, shuffle=True, seed=-1), "seed"),
        (lambda x: treecat.cat([x], pad_side=x), "pad_side"),
        (lambda x: treecat.cat([x], lists=x), "lists"),
        (lambda x: treecat.cat([x], whole=True), "whole"),
        (lambda x: treecat.convert(x, x), "library"),
        (lambda x: treecat.convert(x, "numpy", floats="int32"), "floats"),
    ],
)
def test_a_bad_argument_is_named(call, name):
    with pytest.raises((TypeError, ValueError), match=f"^{name} must"):
        call(np.arange(3))


def test_a_list_and_a_stream_blame_the_same_item():
    good = {"a": zeros(1, 2), "b": zeros(1, 2)}
    items = [good, good | {"b": zeros(1, 3)}, good | {"a": None}, {}]
    for join in (treecat.cat, treecat.stack):
        errors = refusal(join, items), refusal(join, rest := iter(items))
        assert str(errors[0]) == str(errors[1])
        assert (errors[0].index, errors[0].path, len(list(rest))) == (1, ("b",), 2)
