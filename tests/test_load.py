"""`load`, and the manifest that it reads."""

import dataclasses
import datetime
import decimal
import enum
import fractions
import json
import os
import shutil
import sys
import threading
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path

import numpy as np
import optree
import pytest
from hypothesis import given
from hypothesis import strategies as st

import treecat

from .backends import assert_same, collected, refusal, values_of
from .test_containers import FROZEN, AttrDict, Model, Named, Strict, WithConverter, Wrapper
from .test_directory import names, run
from .test_reading import named
from .trees import Custom, Pair, Record

STORED = Path(__file__).with_name("result_v1")


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class RegisteredLater:
    x: object
    unit: object


def stored_in_format_1():
    item = {
        "ids": ["a", None],
        "out": Pair(np.arange(4, dtype="int32").reshape(2, 2), np.array(0.5, "float32")),
        "rest": Record([np.ones(1, "int8"), np.ones(2, "int8")], {1: b"x", (2, 3): 0.5}),
        "masked": np.ma.array([1, 2], "int16", mask=[0, 1]),
    }
    return [item, item]


def test_a_result_stored_in_format_1_loads():
    found, expected = treecat.load(STORED), treecat.cat(stored_in_format_1())
    assert_same(found, expected)
    assert found["masked"].tolist() == [1, None] * 2


PLAIN = [
    *(
        None,
        True,
        2**80,
        -0.0,
        float("inf"),
        1j,
        "\ud800 ü",
        b"\0",
        bytearray(b"a"),
        range(1, 9, 2),
    ),
    *(np.float16(1.5), np.str_(""), np.datetime64("2020-01-01"), np.bool_(True), Colour.RED),
    *({1, 2}, frozenset({(1, 2)}), (), [], {}, {"dict": 1}, {1: 2, None: [3]}, deque([1])),
    *(OrderedDict(b=1, a=2), defaultdict(list, a=[1]), Counter(a=1), Path("a/b"), uuid.UUID(int=1)),
    *(datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)),
    *(decimal.Decimal("0.10"), np.ones((2, 0)), np.arange(2, dtype=">i4"), np.ones((2, 3)).T),
    *(np.array([(1, "a")], [("n", "i4"), ("s", "U2")]), np.fromiter([[1], None], object)),
]


@pytest.mark.parametrize("value", PLAIN, ids=lambda value: type(value).__name__)
def test_plain_values_need_no_pickle(value, tmp_path):
    treecat.cat([{"value": value}], whole=["value"], directory=tmp_path)
    (found,) = treecat.load(tmp_path)["value"]
    assert_same(found, value)
    assert repr(found) == repr(value)


X = np.arange(2)


@pytest.mark.parametrize(
    "item",
    [
        *(Strict(x=X), WithConverter(X), Model(x=X, more=X), Custom(X, X), AttrDict({"x": X})),
        *(Named("train", {"x": X}), Wrapper({"x": X}), defaultdict(list, x=X), [X, X / 2]),
        *(make({"x": X}) for make in FROZEN),
    ],
    ids=lambda item: type(item).__name__,
)
def test_containers_come_back_as_their_class(item, tmp_path):
    result = treecat.cat([item, item], directory=tmp_path)
    found = treecat.load(tmp_path)
    assert type(found) is type(result)
    assert treecat.describe(found) == treecat.describe(result)
    assert getattr(found, "name", None) == getattr(item, "name", None)
    assert (
        treecat.num_rows(
            found,
            whole=["_hidden"] if type(item) is WithConverter else ["loss"] * (type(item) is Model),
        )
        == 4
    )


@pytest.mark.only("numpy", "torch", "jax")
def test_a_new_process_loads_it_mapped_and_cannot_change_it(xp, tmp_path):
    treecat.cat([{"x": xp.arange(3), "ids": ["a"]}] * 2, directory=tmp_path)
    script = """
result = treecat.load(sys.argv[1])
x = result["x"]
print(result["ids"], x.tolist(), "torch" in sys.modules, "jax" in sys.modules)
print(sys.platform != "linux" or "0-x.npy" in open("/proc/self/maps").read())
try:
    x[0] = 9
except (TypeError, ValueError):
    pass"""
    found = run(script, tmp_path).stdout
    assert found == f"['a', 'a'] [0, 1, 2, 0, 1, 2] {xp.name == 'torch'} {xp.name == 'jax'}\nTrue\n"
    assert values_of(treecat.load(tmp_path)["x"])[0] == 0


def test_a_container_is_loaded_as_it_was_read_before_its_class_was_registered(tmp_path):
    treecat.cat([RegisteredLater(X, "m")] * 2, directory=tmp_path)
    optree.register_pytree_node(
        RegisteredLater,
        lambda value: ([value.x], value.unit),
        lambda unit, xs: RegisteredLater(*xs, unit),
        namespace="elsewhere",
    )
    assert treecat.cat([RegisteredLater(X, "m")] * 2).unit == "m"
    assert_same(treecat.load(tmp_path), RegisteredLater(np.tile(X, 2), ["m", "m"]))


def test_stack_writes_files_too(tmp_path, capsys):
    samples = [{"x": np.ones(n), "n": n, "ids": [n] * n, "text": "a"} for n in (1, 2)]
    result = treecat.stack(samples, pad=0, directory=tmp_path, progress=True)
    assert_same([result, treecat.load(tmp_path)], [treecat.stack(samples, pad=0)] * 2)
    assert (names(tmp_path), "2/2" in capsys.readouterr().err) == (
        ["0-x.npy", "1-n.npy", "2-ids.npy"],
        True,
    )


def test_subclasses_get_their_files(tmp_path):
    table = np.rec.array([(1, 2.0)], [("a", "i4"), ("b", "f4")])
    result = treecat.cat([(table, named([1], "a"))] * 2, directory=tmp_path)
    for found in (result, treecat.load(tmp_path)):
        assert (found[0].a.tolist(), found[1].name, found[1].tolist()) == ([1, 1], "a", [1, 1])
    assert names(tmp_path) == ["0-0.npy", "1-1.npy"]


def test_other_objects_need_allow_pickle(tmp_path):
    treecat.cat([{"share": fractions.Fraction(1, 3)}], directory=tmp_path)
    error = refusal(treecat.load, tmp_path)
    assert (error.path, "allow_pickle=True" in str(error)) == (("share", 0), True)
    assert treecat.load(tmp_path, allow_pickle=True) == {"share": [fractions.Fraction(1, 3)]}


def test_what_cannot_be_stored_stops_no_job_and_is_named(tmp_path):
    lock = threading.Lock()
    result = treecat.map_batches(lambda x: {"x": x, "lock": lock}, X, 1, directory=tmp_path)
    assert (result["lock"], np.load(tmp_path / "0-x.npy").tolist()) == ([lock] * 2, [0, 1])
    assert "result['lock'][0]" in str(refusal(treecat.load, tmp_path, allow_pickle=True))


def test_a_class_that_is_not_loaded_is_named_and_not_imported(tmp_path):
    assert "tests.trees.Pair" in run("treecat.load(sys.argv[1])", STORED).stderr

    @dataclasses.dataclass
    class Local:
        x: object

    assert type(treecat.map_batches(Local, X, 1, directory=tmp_path)) is Local
    assert "Local" in str(refusal(treecat.load, tmp_path))


@pytest.fixture
def copied(tmp_path):
    np.save(tmp_path / "outside.npy", np.zeros(4))
    return Path(shutil.copytree(STORED, tmp_path / "result"))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 3', "Upgrade"),
        ('"a"', '"b"', "edited"),
        ("}}", "", "damaged"),
        ("1-out.a.npy", "../outside.npy", "no file name"),
        ("1-out.a.npy", "/outside.npy", "no file name"),
        ("1-out.a.npy", "2-out.b.npy", "does not hold"),
        ("1-out.a.npy", "missing.npy", "damaged"),
        ("tests.trees:Pair", "threading:Thread", "threading.Thread"),
        ("tests.trees:Pair", "os:getcwd", "os.getcwd"),
        ("tests.trees:Pair", "this:Pair", "this.Pair"),
        ('"numpy"', '"this"', "damaged"),
        ("<i4", "|O", "damaged"),
    ],
)
def test_an_edited_manifest_is_a_clear_error(copied, old, new, words):
    manifest = copied / "treecat.json"
    assert old in manifest.read_text()
    manifest.write_text(manifest.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=words):
        treecat.load(copied, allow_pickle=True)
    assert "this" not in sys.modules


@pytest.mark.parametrize("name", ["1-out.a.npy", "treecat.bin"])
@pytest.mark.parametrize("damage", ["short", "gone", "link"])
def test_a_damaged_file_is_a_clear_error(copied, name, damage):
    if damage == "short":
        os.truncate(copied / name, (copied / name).stat().st_size - 1)
    else:
        (copied / name).rename(copied.parent / name)
    if damage == "link":
        (copied / name).symlink_to(copied.parent / name)
    with pytest.raises(ValueError, match=f"damaged.*{name}"):
        treecat.load(copied)


def test_a_directory_without_a_result_says_so(tmp_path):
    np.save(tmp_path / "0-array.npy", X)
    with pytest.raises(FileNotFoundError, match=r"np\.load"):
        treecat.load(tmp_path)


JUNK = (
    st.none() | st.integers(-1, 10**20) | st.text(max_size=3) | st.sampled_from([[], {}, [[]], 0.5])
)


def damaged(data, value):
    """A JSON value with one part replaced or removed."""
    if isinstance(value, (dict, list)) and value and data.draw(st.integers(0, 7)):
        key = data.draw(
            st.sampled_from(list(value) if isinstance(value, dict) else range(len(value)))
        )
        value = value.copy()
        if data.draw(st.integers(0, 9)):
            value[key] = damaged(data, value[key])
        else:
            del value[key]
        return value
    return data.draw(JUNK)


def test_an_edit_that_a_library_objects_to_is_reported_as_damage(tmp_path):
    treecat.cat([np.ma.array([1, 2], mask=[0, 1])], directory=tmp_path)
    manifest = json.loads((tmp_path / "treecat.json").read_text())
    manifest["tree"]["leaf"][1]["dict"]["data"] = None
    (tmp_path / "treecat.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="damaged") as caught:
        treecat.load(tmp_path)
    assert isinstance(caught.value.__cause__, np.ma.MaskError)


@given(data=st.data())
def test_any_damage_to_a_manifest_is_a_value_error(data, tmp_path_factory):
    directory = tmp_path_factory.getbasetemp() / "damaged"
    shutil.copytree(STORED, directory, dirs_exist_ok=True)
    manifest = json.loads((STORED / "treecat.json").read_text())
    if (changed := json.dumps(damaged(data, manifest))) != json.dumps(manifest):
        (directory / "treecat.json").write_text(changed)
        with pytest.raises(ValueError, match=r"damaged|Upgrade"):
            treecat.load(directory)


@given(data=st.data())
def test_a_damaged_state_is_refused_or_gives_only_rows_of_its_pass(data):
    batches, other = (treecat.iter_batches(np.arange(9), 2, shuffle=True, seed=0) for _ in "ab")
    order = next(batches).tolist()
    state = damaged(data, batches.state_dict())
    order += np.concatenate(list(batches)).tolist()
    try:
        other.load_state_dict(state)
    except ValueError:
        assert np.concatenate(list(other)).tolist() == order
    else:
        rest = [row for batch in other for row in batch.tolist()]
        assert rest == order[len(order) - len(rest) :] or (state["pass"] is None and len(rest) == 9)


@pytest.mark.skipif(sys.platform == "win32", reason="no such limit")
@pytest.mark.parametrize("way", ["cat", "collector", "map_batches"])
def test_a_result_may_have_more_arrays_than_a_process_may_have_open_files(way, tmp_path):
    script = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
def item(rows):
    return [np.ones(len(rows))] * 100
options = {"lists": "fields", "directory": sys.argv[1]}
if sys.argv[2] == "map_batches":
    result = treecat.map_batches(item, np.ones(2), 1, **options)
elif sys.argv[2] == "cat":
    result = treecat.cat(map(item, "ab"), **options)
else:
    collector = treecat.Collector(**options)
    collector.add(item("a")), collector.add(item("b"))
    result = collector.result()
loaded = treecat.load(sys.argv[1])
print(np.sum(result + loaded), {type(x).__name__ for x in result + loaded})"""
    done = run(script, tmp_path, way)
    assert (done.stderr, done.stdout) == ("", "400.0 {'memmap'}\n")


@pytest.fixture
def windows_rules(monkeypatch):
    """A stand-in: a file that is open or mapped can be neither deleted, renamed nor replaced."""

    def is_in_use(path):
        path = os.path.realpath(path)
        descriptors = (os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd"))
        return path in descriptors or f"{path}\n" in Path("/proc/self/maps").read_text()

    def guarded(function):
        def call(*paths, **options):
            folder = f"/proc/self/fd/{options['dir_fd']}" if options.get("dir_fd") else ""
            if any(is_in_use(os.path.join(folder, path)) for path in paths):
                raise PermissionError("The file is being used by another process.")
            return function(*paths, **options)

        return call

    for name in ("unlink", "remove", "replace", "rename"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in reads /proc")
@pytest.mark.usefixtures("windows_rules")
class TestWhereOpenFilesCannotBeReplaced:
    @pytest.mark.parametrize("cat", [treecat.cat, collected])
    @pytest.mark.parametrize("options", [{}, {"pad": 0}, {"dim": 1}])
    def test_results_are_written(self, cat, options, tmp_path):
        items = [np.ones((2, 2 + bool(options) * n)) for n in range(2)]
        assert_same(cat(items, directory=tmp_path, **options), cat(items, **options))
        assert names(tmp_path) == ["0-array.npy"]

    def test_a_tree_error_is_not_hidden(self, tmp_path):
        refusal(treecat.cat, [np.ones(10**6), None], directory=tmp_path)
        assert names(tmp_path) == []

    def test_a_second_result_goes_beside_one_that_is_mapped(self, tmp_path):
        collector, results = treecat.Collector(directory=tmp_path), []
        for _ in range(3):
            collector.add(np.ones(1))
            results.append(collector.result())
        assert [*map(len, results), len(treecat.load(tmp_path))] == [1, 2, 3, 3]

    def test_a_job_is_resumed_and_tidied_up(self, tmp_path):
        batches = treecat.iter_batches(np.arange(4), 2, lengths=[1, 2, 3, 4])
        with pytest.raises(ZeroDivisionError):
            treecat.map_batches(lambda x: x + 0 // (int(x[0]) - 1), batches, directory=tmp_path)
        result = treecat.map_batches(lambda x: x, batches, directory=tmp_path, resume=True)
        assert (result.tolist(), names(tmp_path)) == ([0, 1, 2, 3], ["0-array.npy", "treecat.bin"])
