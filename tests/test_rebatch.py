import itertools
import weakref

import numpy as np
import pytest

import treecat
from treecat import rebatch

from .backends import assert_same, refusal


def chunk(start, stop):
    return {"x": np.arange(start, stop), "id": [*map(str, range(start, stop))], "split": "test"}


@pytest.mark.parametrize("drop_last", [False, True])
def test_batches_have_one_size_whatever_the_chunks(drop_last):
    chunks = itertools.starmap(chunk, itertools.pairwise([0, 1, 1, 2, 23, 24, 26]))
    expected = [chunk(at, min(at + 4, 26)) for at in range(0, 26, 4)]
    assert_same(list(rebatch(chunks, 4, drop_last=drop_last)), expected[: 7 - drop_last])
    assert list(rebatch([], 4)) == []


def test_an_endless_stream_is_read_only_as_needed_and_not_kept():
    made = []

    def endless():
        for start in itertools.count(0, 3):
            assert sum(reference() is not None for reference in made) <= 1
            x = np.arange(start, start + 3)
            made.append(weakref.ref(x))
            yield x

    batches = list(itertools.islice(rebatch(endless(), 5), 4))
    assert (np.concatenate(batches).tolist(), len(made)) == ([*range(20)], 7)


def test_a_chunk_may_be_refilled():
    def refilled():
        x = np.zeros(3)
        for x[:] in range(3):
            yield x

    assert [x.tolist() for x in list(rebatch(refilled(), 2))] == [
        [0, 0],
        [0, 1],
        [1, 1],
        [2, 2],
        [2],
    ]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"x": np.ones(2)}, "dtype"),
        ({"x": np.ones((2, 2), int)}, "shape"),
        ({"id": ["a"]}, "1 rows but item['x'] has 2"),
        ({"split": "train"}, "value for each row"),
        ({"more": 1}, "key"),
    ],
)
def test_chunks_are_checked_even_where_no_batch_spans_two(second, words):
    error = refusal(list, rebatch([chunk(0, 2), chunk(2, 4) | second], 2))
    assert (error.index, words in str(error)) == (1, True)


def test_batches_are_padded_and_cut_along_dim():
    chunks = [np.ones((3, 1), int), np.full((2, 2), 2)]
    batches = [x.tolist() for x in rebatch(chunks, 2, pad=0)]
    assert batches == [[[1], [1]], [[1, 0], [2, 2]], [[2, 2]]]
    assert [x.shape for x in rebatch([np.ones((5, 3))] * 2, 4, dim=1)] == [(5, 4), (5, 2)]
    weighted = rebatch([(np.ones(3), np.ones(7))] * 2, 4, whole=[1])
    assert [treecat.num_rows(batch[1]) for batch in weighted] == [7, 7]


def test_bad_arguments_are_refused_at_the_call():
    with pytest.raises(ValueError, match="batch_size"):
        rebatch([], 0)
    assert "iterable of trees" in str(refusal(rebatch, {"x": np.ones(3)}, 2))
