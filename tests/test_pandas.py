import io

import numpy as np
import pandas as pd
import pytest

import treecat
from treecat import iter_batches

from .backends import collected, every_way, refusal, streamed
from .test_sharing import calls


@every_way
def test_pandas_goes_by_position_and_keeps_categories(cat):
    frame = pd.DataFrame({"c": pd.Categorical(list("xyx")), "n": [2**60 + 1, 1, 2]}, [2, 2, 0])
    pd.testing.assert_frame_equal(cat(iter_batches(frame, 2)), frame)
    pd.testing.assert_frame_equal(treecat.take(frame, [0]), frame.iloc[:1])
    joined = cat([frame["c"], pd.Series(["z"], dtype="category")])
    assert (joined.dtype.name, joined.tolist()) == ("category", list("xyxz"))
    assert treecat.take(frame.assign(c=0.5), 0)["n"] == 2**60 + 1
    assert cat([pd.Series([1]), pd.Series([None], dtype="Int32")]).tolist() == [1, pd.NA]
    pd.testing.assert_frame_equal(cat([pd.DataFrame(), frame]), frame)
    refusal(cat, [pd.Series(pd.Categorical([c], ordered=True)) for c in "ab"])


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_pandas_batch_is_the_user_s_own(shuffle):
    frame, seen = pd.DataFrame({"n": range(6)}), []
    for batch in iter_batches(frame, 2, shuffle=shuffle):
        seen += batch["n"].tolist()
        batch.iloc[:] = -1
        batch["new"] = 0
    assert sorted(seen) == frame["n"].tolist() == [*range(6)]


@every_way
@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"parse_dates": ["when"]},
        {"dtype_backend": "numpy_nullable"},
        {"dtype_backend": "pyarrow"},
    ],
    ids=str,
)
def test_chunks_of_a_file_with_blanks_equal_the_whole_file(cat, size, options):
    text = "n,note,when,ok\n1,,,True\n2,,2020-01-01,False\n,a,,\n4,b,,\n5,,2020-01-02,True\n"
    whole = pd.read_csv(io.StringIO(text), **options)
    with pd.read_csv(io.StringIO(text), chunksize=size, **options) as chunks:
        pd.testing.assert_frame_equal(cat(list(chunks)), whole)


@every_way
def test_booleans_beside_numbers_are_numbers(cat):
    joined = cat([pd.Series([True]), pd.Series([np.nan]), pd.Series([2])])
    assert joined.reset_index(drop=True).equals(pd.Series([1, np.nan, 2]))


@every_way
def test_what_cannot_hold_a_blank_is_refused(cat):
    for values in (pd.arrays.SparseArray([2**60 + 1]), [pd.Interval(0, 2**60 + 1)]):
        assert "No dtype" in str(refusal(cat, [pd.Series(values), pd.Series([np.nan])]))
    assert "No dtype" in str(refusal(cat, [pd.MultiIndex.from_tuples([(1, 2)]), pd.Index([1])]))


def test_an_expression_is_no_index():
    with pytest.raises(TypeError, match="Expression"):
        treecat.take(pd.DataFrame({"a": [1]}), pd.col("a") > 0)


@every_way
@pytest.mark.parametrize("place", [0, 1, 2])
def test_integers_that_a_float_would_round_are_refused(cat, place):
    pieces = [pd.Series([1]), pd.Series([np.nan])]
    pieces.insert(place, pd.Series([2**53 + 1]))
    assert "dtype" in str(refusal(cat, pieces))
    refusal(cat, [pd.Series([1]), pd.Series(["a"])])


def test_a_mask_in_another_order_is_refused():
    frame = pd.DataFrame({"n": [3, 1, 2]})
    assert "labels" in str(refusal(treecat.take, frame, frame.sort_values("n")["n"] > 1))
    assert "labels" in str(refusal(treecat.take, {"a": frame.sort_values("n")}, frame["n"] > 1))
    pd.testing.assert_frame_equal(treecat.take(frame, frame["n"] > 1), frame[frame["n"] > 1])


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_column_of_lists_is_copied(shuffle):
    frame = pd.DataFrame({"t": [[n] for n in range(20)], "n": range(20)})
    copies = [*iter_batches(frame, 2, shuffle=shuffle), treecat.take(frame, [0])]
    for own in (*copies, treecat.cat([frame]), streamed([frame] * 2)):
        own["t"].iloc[0].append(0)
    next(iter_batches(frame["t"], 2)).iloc[0].append(0)
    assert frame["t"].tolist() == [[n] for n in range(20)]


@pytest.mark.parametrize("cat", [streamed, collected])
@pytest.mark.parametrize("make", [pd.DataFrame, pd.Series])
def test_a_stream_may_reuse_its_index(cat, make):
    def refilled():
        values = np.zeros(1, int)
        for values[0] in range(3):
            yield make(values, pd.Index(values, copy=False), copy=False)

    result = cat(refilled())
    assert result.index.tolist() == result.to_numpy().ravel().tolist() == [0, 1, 2]


def test_categories_are_joined_in_linear_time():
    def frames(count):
        return [
            pd.DataFrame({"c": pd.Categorical([f"{n}a", None, f"{n}b"]), "n": n})
            for n in range(count)
        ]

    few, many = frames(20), frames(200)
    assert treecat.cat(few)["c"].cat.codes.tolist()[:6] == [0, -1, 1, 2, -1, 3]
    assert calls(lambda: treecat.cat(many)) < 11 * calls(lambda: treecat.cat(few))
