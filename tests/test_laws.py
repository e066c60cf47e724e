"""Generated trees against a slow, obvious reference."""

import tempfile
from contextlib import suppress
from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import treecat

from . import trees
from .backends import assert_same, collected, lowered_limits, streamed
from .test_lengths import schedules
from .trees import build, recipes

WITH_ROWS = ("array", "array", "array", "names", "records")
lengths = st.lists(st.integers(0, 3), min_size=1, max_size=6).filter(any)
dims = st.sampled_from([0, 0, -1])


@pytest.fixture(autouse=True, params=[False, True], ids=["usual limits", "low limits"])
def _either_limits(request):
    with lowered_limits(request.param):
        yield


def on_disk(items, *args, **options):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        result = treecat.cat(items, *args, directory=directory, **options)
        assert_same(treecat.load(directory), result)
        return result


def ways(xp):
    return [treecat.cat, streamed, collected, *([] if xp.name == "cuda" else [on_disk])]


def items_of(xp, recipe, sizes, dim=0, damage=lambda value, *place: value):
    def item(number, rows):
        def make(leaf, path):
            return damage(trees.item_leaf(xp, leaf, rows, number, dim), number, path)

        return build(recipe, make, reorder=number % 2)

    edges = pairwise(accumulate(sizes, initial=0))
    return [item(number, range(*edge)) for number, edge in enumerate(edges)]


def tree_of(xp, recipe, rows, dim=0):
    return build(recipe, lambda leaf, path: trees.item_leaf(xp, leaf, rows, 0, dim))


@given(data=st.data(), sizes=lengths, dim=dims)
def test_every_way_of_joining_equals_the_reference(xp, data, sizes, dim):
    recipe = data.draw(recipes(xp))
    items = items_of(xp, recipe, sizes, dim)
    rows = range(sum(sizes))
    expected = build(recipe, lambda leaf, path: trees.joined_leaf(xp, leaf, rows, len(sizes), dim))
    for cat in ways(xp):
        assert_same(cat(items, dim), expected)
    assert_same(items, items_of(xp, recipe, sizes, dim))


@given(data=st.data(), rows=st.integers(1, 9), size=st.integers(1, 4), dim=dims, copy=st.booleans())
def test_joining_the_batches_gives_the_tree(xp, data, rows, size, dim, copy):
    tree = tree_of(xp, data.draw(recipes(xp, WITH_ROWS)), range(rows), dim)
    batches = treecat.iter_batches(tree, size, dim=dim, copy=copy)
    assert_same(treecat.cat(batches, dim), tree)
    assert_same(treecat.map_batches(lambda x: x, tree, size, dim=dim, pad_last=copy), tree)


@given(
    data=st.data(), rows=st.integers(1, 9), size=st.integers(1, 4), dim=dims, ahead=st.booleans()
)
def test_a_shuffled_pass_holds_each_row_once_and_aligned(xp, data, rows, size, dim, ahead):
    recipe = data.draw(recipes(xp))
    tree = tree_of(xp, recipe, range(rows), dim), list(range(rows))
    seen = []
    options = {"shuffle": True, "seed": rows, "dim": dim, "prefetch": int(ahead)}
    try:
        batches = treecat.iter_batches(tree, size, **options)
    except treecat.TreeError as error:
        assume(rows != 2 or "a tuple of 2 entries" not in str(error))  # rightly ambiguous
        raise
    for batch, numbers in batches:
        assert_same(batch, tree_of(xp, recipe, numbers, dim))
        seen += numbers
    assert sorted(seen) == list(range(rows))


@given(data=st.data(), dim=dims, index=st.slices(5) | st.lists(st.integers(-5, 4), max_size=4))
def test_take_equals_indexing(xp, data, dim, index):
    recipe = data.draw(recipes(xp))
    found, _ = treecat.take((tree_of(xp, recipe, range(5), dim), list("abcde")), index, dim)
    assert_same(found, tree_of(xp, recipe, np.arange(5)[index], dim))


@given(data=st.data(), rows=st.integers(1, 6), dim=dims)
def test_stack_undoes_unstack(xp, data, rows, dim):
    tree = tree_of(xp, data.draw(recipes(xp, ["array"])), range(rows), dim)
    assert_same(treecat.stack(treecat.unstack(tree, dim), dim), tree)


@given(
    shapes=st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=5),
    dtypes=st.lists(st.sampled_from(["uint8", "int16", "float32"]), min_size=5, max_size=5),
    dim=st.integers(-1, 1),
    side=st.sampled_from(["left", "right"]),
    fill=st.sampled_from([0, 7]),
)
def test_padding_equals_padding_each_piece(xp, shapes, dtypes, dim, side, fill):
    pieces = [
        (np.arange(np.prod(shape)).reshape(shape) + 10 * number + 1).astype(dtype)
        for number, (shape, dtype) in enumerate(zip(shapes, dtypes))
    ]
    padded = []
    for piece in pieces:
        missing = np.max(shapes, axis=0) - piece.shape
        missing[dim] = 0
        widths = [(gap, 0) if side == "left" else (0, gap) for gap in missing]
        padded.append(np.pad(piece, widths, constant_values=fill))
    dtype = np.result_type(*[piece for piece in pieces if piece.size] or pieces[:1])
    expected = xp(np.concatenate(padded, dim), dtype)
    for cat in ways(xp):
        assert_same(cat(list(map(xp, pieces)), dim, pad=fill, pad_side=side), expected)


def damages(xp, leaf):
    """Values that cannot stand where the other items have such a leaf."""
    yield {"a": 1}
    yield (1, 2)
    if leaf.sort in ("scalar", "none", "names", "records"):
        yield xp.arange(2)
        yield xp(1.0, "float32")
    if leaf.sort in ("array", "loss"):
        yield from (None, 1.5, ["a"])
        yield xp(np.zeros((1, *leaf.row_shape, 2)), leaf.dtype)
    if leaf.sort == "array":
        yield xp(np.zeros((), leaf.dtype))
        if leaf.row_shape:
            yield xp(np.zeros((1, 5, *leaf.row_shape[1:]), leaf.dtype))
        if leaf.dtype == "int64" and 0 not in leaf.row_shape:
            yield xp(np.zeros((1, *leaf.row_shape), "float32"))


@given(data=st.data(), sizes=st.lists(st.integers(1, 3), min_size=2, max_size=7))
def test_a_damaged_item_is_refused_with_its_path_and_number(xp, data, sizes):
    recipe = data.draw(recipes(xp))
    path, leaf = data.draw(st.sampled_from(list(trees.leaves_by_path(recipe).items())))
    number = data.draw(st.integers(1, len(sizes) - 1))
    choices = list(damages(xp, leaf))
    bad = choices[data.draw(st.integers(0, len(choices) - 1))]
    assume(path or bad is not None)
    items = items_of(xp, recipe, sizes, 0, lambda v, *place: bad if place == (number, path) else v)
    for cat in ways(xp):
        with pytest.raises(treecat.TreeError) as caught:
            cat(items)
        assert (caught.value.path, caught.value.index) == (path, number)


small = st.integers(1, 4)


@given(
    data=st.data(),
    schedule=schedules(),
    dim=dims,
    widths=st.lists(small, min_size=14, max_size=14),
    layers=small,
)
def test_a_row_wise_step_gives_one_result_however_it_is_batched(
    xp, data, schedule, dim, widths, layers
):
    rows, options = schedule
    assume(rows)
    recipe = data.draw(recipes(xp, WITH_ROWS))
    extra = data.draw(st.sampled_from(["boxes", "records", "layers", "names", "ragged"]))

    def step(numbers):
        boxes = [xp(np.full((widths[n], 2), n), "int32") for n in numbers]
        other = {
            "boxes": lambda: boxes,
            "records": lambda: [{"boxes": found} for found in boxes],
            "layers": lambda: [xp(np.outer(numbers, [n, 1]), "int32") for n in range(layers)],
            "names": lambda: tuple(map(str, numbers)),
            "ragged": lambda: treecat.stack(boxes, pad=-1),
        }
        return {"tree": tree_of(xp, recipe, numbers, dim), "other": other[extra]()}

    expected = step([*range(rows)])
    expected["other"] = list(expected["other"]) if extra == "names" else expected["other"]
    batches = treecat.iter_batches([*range(rows)], **options)
    try:
        found = treecat.map_batches(step, batches, dim={"tree": dim}, pad={"other": -1})
    except treecat.TreeError as error:
        if "could be a row or a field" not in str(error):
            raise
        lists = {"other": "fields" if extra == "layers" else "rows"}
        found = treecat.map_batches(step, batches, dim={"tree": dim}, lists=lists)
    assert_same(found, expected)


@pytest.mark.only("numpy", "torch", "jax", "strict")
@given(
    data=st.data(), schedule=schedules(), stops=st.lists(st.integers(0, 5), max_size=3), dim=dims
)
def test_a_job_that_is_stopped_and_resumed_equals_one_that_is_not(xp, data, schedule, stops, dim):
    rows, options = schedule
    assume(rows)
    recipe, done = data.draw(recipes(xp)), []

    def run(stop=None, **where):
        def step(numbers):
            if len(done) == stop:
                raise KeyboardInterrupt
            done.append(numbers)
            wide = xp(np.full((len(numbers), 1 + numbers[0] % 3), numbers[0]), "int32")
            tree = build(
                recipe, lambda leaf, _: trees.item_leaf(xp, leaf, numbers, numbers[0], dim)
            )
            return tree, wide

        batches = treecat.iter_batches([*range(rows)], **options)
        return treecat.map_batches(step, batches, dim={0: dim}, pad=-1, **where)

    expected, once = run(), done.copy()
    done.clear()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        for stop in stops:
            with suppress(KeyboardInterrupt):
                run(stop, directory=directory, resume=True)
        assert_same(run(directory=directory, resume=True), expected)
        assert_same(treecat.load(directory), expected)
    assert {tuple(numbers) for numbers in done} == set(map(tuple, once))


@given(data=st.data(), sizes=lengths, size=small, dim=dims)
def test_rebatching_changes_no_row(xp, data, sizes, size, dim):
    items = items_of(xp, data.draw(recipes(xp, WITH_ROWS)), sizes, dim)
    batches = list(treecat.rebatch(iter(items), size, dim=dim))
    assert {treecat.num_rows(batch, {(): dim}, lists="rows") for batch in batches[:-1]} <= {size}
    assert_same(treecat.cat(batches, dim), treecat.cat(items, dim))
