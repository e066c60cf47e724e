"""`load` gives back what was stored, over each library's range of dtypes, indexes and gaps."""

import datetime
import decimal
import tempfile
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st
from polars.testing.parametric import dataframes
from tensordict import TensorDict

import treecat

from .backends import assert_same

many = settings(max_examples=3 * settings.default.max_examples)
ZONES = [None, "UTC", "Europe/Berlin", datetime.timezone(datetime.timedelta(hours=-3, minutes=30))]
texts = st.text(
    st.characters(exclude_categories=()) | st.sampled_from("\ud83d\ude00\0"), max_size=3
)


def stored(value, allow_pickle=False):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        treecat.cat([{"value": value}], whole=["value"], directory=directory)
        return treecat.load(directory, allow_pickle=allow_pickle)["value"][0]


@many
@given(np_st.arrays(np_st.nested_dtypes(max_leaves=3), np_st.array_shapes(min_dims=0, min_side=0)))
def test_numpy_s_dtypes(array):
    found = stored(array, allow_pickle=not array.dtype.itemsize)
    assert (found.dtype, found.shape, found.tobytes()) == (
        array.dtype,
        array.shape,
        array.tobytes(),
    )


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, "?"])
@pytest.mark.parametrize("coerce", [True, False])
def test_numpy_s_missing_text(missing, coerce):
    array = np.array(
        ["a", missing, "None"], np.dtypes.StringDType(na_object=missing, coerce=coerce)
    )
    assert repr(stored(array)) == repr(array)


def test_what_has_no_plain_form_is_pickled_and_not_changed():
    fields = np.dtype({"names": ["a", "b"], "formats": ["i4", "i2"], "offsets": [0, 0]})
    for value in (
        np.ones(2, fields),
        np.ma.array([1, 2], mask=[0, 1], hard_mask=True),
        np.str_("a\0"),
    ):
        with pytest.raises(treecat.TreeError, match="allow_pickle"):
            stored(value)
        assert repr(stored(value, allow_pickle=True)) == repr(value)


@many
@given(st.recursive(texts, lambda x: st.lists(x) | st.dictionaries(texts, x), max_leaves=4))
def test_text(value):
    assert stored(value) == value


OFFSETS = [
    pd.DateOffset(months=1),
    pd.offsets.CustomBusinessDay(holidays=["2024-01-02"], weekmask="Mon Tue Sat"),
    pd.offsets.BusinessHour(start="11:00"),
    pd.offsets.Week(weekday=2),
    pd.offsets.Minute(90),
]
SCALARS = [
    *(pd.Timestamp("2024-10-27 02:30:00.000000001", tz="UTC").tz_convert(z) for z in ZONES),
    *(pd.Timestamp("2024-10-27 01:30", tz="UTC").tz_convert("Europe/Berlin"), pd.Timestamp.max),
    *(pd.Timestamp(0, unit="s"), pd.NaT, pd.NA, pd.Timedelta(-1), pd.Period("2024Q1")),
    *(pd.Interval(0, 1.5, "both"), datetime.timedelta(1, 2, 3), *OFFSETS),
    datetime.datetime(2024, 10, 27, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"), fold=1),
]


@pytest.mark.parametrize("value", SCALARS, ids=repr)
def test_dates_and_pandas_scalars_have_a_plain_form(value):
    (found,) = stored([value])
    assert (type(found), repr(found)) == (type(value), repr(value))
    assert found is value or (
        found == value and getattr(found, "unit", 0) == getattr(value, "unit", 0)
    )


def pandas_arrays():
    """Three values each, with a gap where the dtype has one."""
    for dtype in ("int8", "uint64", "float16", "complex64", "bool"):
        yield np.array([0, 1, 1], dtype)
    for dtype in ("Int64", "int64[pyarrow]", "object", "category"):
        yield pd.Series([2**60 + 1, None, 0], dtype=object).astype(dtype).array
    for dtype in ("Float32", "float64", "double[pyarrow]", "Sparse[float]"):
        yield pd.array([0.5, None, np.inf], dtype)
    for dtype in ("str", "string[python]", "string[pyarrow]", "category", "object"):
        yield pd.array(["a", None, "nan"], dtype)
    yield pd.array([True, None, False], "boolean")
    yield pd.arrays.FloatingArray(np.array([np.nan, 0, 1]), np.array([False, True, False]))
    yield pd.Categorical(["b", None, "a"], ["z", "b", "a"], ordered=True)
    yield pd.cut([1, 5, 9], [0, 4, 8])
    yield pd.array(["\ud83d\ude00", None, "a"], "string[python]")
    yield pd.array([decimal.Decimal("0.10"), pd.NaT, (1, 2)], object)
    for zone in ZONES:
        yield (
            pd.to_datetime(["2024-10-27 01:30", None, "1970-01-01 00:00"], utc=True)
            .tz_convert(zone)
            .as_unit("s")
            .array
        )
    yield pd.to_timedelta([1, None, -1], unit="ns").array
    yield pd.PeriodIndex(["2024-01", None, "2024-03"], freq="M").array
    yield pd.arrays.IntervalArray.from_breaks([0, 1, 2, 3], closed="left")


ARRAYS = list(pandas_arrays())
# By number, since Hypothesis cannot print a lone surrogate.
arrays = st.integers(0, len(ARRAYS) - 1).map(lambda number: ARRAYS[number])
names = st.sampled_from([None, "a", 0, ("a", 1)])


@st.composite
def indexes(draw):
    levels = arrays.filter(lambda array: array.dtype != np.float16)
    kind = draw(st.sampled_from(["range", "plain", "levels", "dates"]))
    if kind == "levels":
        hashable = levels.filter(lambda array: array.dtype != pd.SparseDtype(float))
        return pd.MultiIndex.from_arrays([draw(hashable), draw(hashable)], names=["a", None])
    if kind == "dates":
        return pd.date_range("2024-01-01", periods=3, freq=draw(st.sampled_from(OFFSETS)))
    return pd.Index(range(5, -1, -2) if kind == "range" else draw(levels), name=draw(names))


@many
@given(index=indexes(), columns=st.lists(arrays, max_size=2), rows=st.slices(3))
def test_pandas_dtypes_and_indexes(index, columns, rows):
    frame = pd.DataFrame(dict(enumerate(columns)), range(3)).set_axis(index).iloc[rows]
    found = stored(frame, allow_pickle=True)
    if isinstance(index, pd.MultiIndex):  # a level's unused values need not come back
        frame, found = (x.set_axis(x.index.remove_unused_levels()) for x in (frame, found))
    pd.testing.assert_frame_equal(found, frame, check_exact=True, check_index_type=True)
    assert repr(found.index.tolist()) == repr(frame.index.tolist())
    assert repr(found.to_dict("list")) == repr(frame.to_dict("list"))


@pytest.mark.parametrize(
    "index",
    [
        pd.MultiIndex.from_arrays([pd.array([2**60 + 1, None], object), ["a", "b"]]),
        pd.MultiIndex([[2**60 + 1], ["a", "b"]], [[0, -1], [0, 1]]),
        *(pd.date_range("2024-01-01", periods=2, freq=offset) for offset in OFFSETS),
    ],
)
def test_these_indexes_need_no_pickle(index):
    found = stored(pd.Series([1, 2], index)).index
    assert found.identical(index)
    assert found[0] == index[0]


def test_a_multiindex_keeps_the_order_of_its_levels():
    series = pd.concat({"low": pd.Series([1]), "high": pd.Series([2]), "none": pd.Series([3])})[:2]
    assert stored(series).index.levels[0].tolist() == ["low", "high"]


@many
@given(dataframes(max_size=3, max_cols=2, excluded_dtypes=[pl.Object]))
def test_polars_dtypes(frame):
    polars.testing.assert_frame_equal(stored(frame), frame, check_exact=True)


@pytest.mark.parametrize(
    "column",
    [
        *(
            pa.array(array, from_pandas=True)
            for array in (pd.array([1, None]), pd.Categorical(["a", None]))
        ),
        pa.chunked_array([pa.array([x, None]).dictionary_encode("encode") for x in "ab"]),
        pa.array([{"a": [0.5]}, None]),
        pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
        pa.array([decimal.Decimal("0.10"), None]),
        pa.array([1, None], pa.timestamp("ns", "Europe/Berlin")),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 2))),
    ],
)
def test_arrow_s_types(column):
    found = stored(pa.table({"a": column}), allow_pickle=True)["a"]
    assert (found.type, found.to_pylist()) == (column.type, column.to_pylist())


@pytest.mark.parametrize(
    "coords",
    [
        {"x": pd.date_range("2024-01-01", periods=2, tz="Europe/Berlin")},
        {"x": pd.date_range("2024-01-01", periods=2, freq="W")},
        {"x": pd.Categorical(["b", "a"], ["z", "b", "a"])},
        {"other": ("x", pd.Categorical(["b", None]))},
        {"x": pd.period_range("2024-01", periods=2, freq="M")},
        xr.Coordinates.from_pandas_multiindex(
            pd.MultiIndex.from_arrays([["a", "b"], [1, 2]], names=["p", "q"]), "x"
        ),
    ],
)
def test_xarray_s_coordinates(coords):
    array = xr.DataArray([1, 2], coords, "x", "name")
    for value in (array, array.to_dataset()):
        found = stored(value)
        xr.testing.assert_identical(found, value)
        assert [c.dtype for c in found.coords.values()] == [c.dtype for c in value.coords.values()]


def test_a_tensordict_s_names():
    value = TensorDict({"a": {"b": torch.ones(2, 3)}}, [2, 3], names=["env", None])
    found = stored(value)
    assert (found.names, found["a"].names) == (["env", None],) * 2
    assert_same(found.to_dict(), value.to_dict())


@given(lengths=st.lists(st.integers(0, 3), max_size=4), data=st.data())
def test_lists_of_arrays(xp, lengths, data):
    dtypes = st.sampled_from(
        data.draw(st.lists(st.sampled_from(xp.dtypes), min_size=1, max_size=2))
    )
    rows = [xp(np.ones((n, 2)), data.draw(dtypes)) for n in lengths]
    assert_same(stored(rows), rows)


@pytest.mark.parametrize("table", [pa.table, pd.DataFrame, pl.DataFrame])
def test_a_flipped_bit_in_a_table_is_an_error(table, tmp_path):
    treecat.cat([table({"a": np.arange(100)})], directory=tmp_path)
    (file,) = tmp_path.glob("*.arrow")
    original = file.read_bytes()
    for at in range(0, len(original), 37):
        file.write_bytes(original[:at] + bytes([original[at] ^ 1]) + original[at + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            treecat.load(tmp_path)
