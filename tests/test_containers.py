import builtins
import dataclasses
import functools
import sys
from collections import ChainMap, Counter, OrderedDict, UserDict, defaultdict, namedtuple
from collections.abc import Mapping
from types import MappingProxyType, SimpleNamespace

import attrs
import numpy as np
import optree
import pydantic
import pytest

import treecat

from .backends import assert_same, every_way, refusal

X = np.arange(2)
XX = np.tile(X, 2)


class Named(dict):
    def __init__(self, name, entries):
        super().__init__(entries)
        self.name = name


class AttrDict(dict):
    def __init__(self, entries):
        super().__init__(entries)
        self.__dict__ = self


FROZEN = []
if sys.version_info >= (3, 15):

    class NamedFrozen(builtins.frozendict):
        def __new__(cls, name, entries):
            mapping = super().__new__(cls, entries)
            mapping.name = name
            return mapping

    FROZEN = [builtins.frozendict, functools.partial(NamedFrozen, "train")]


class Wrapper(Mapping):
    def __init__(self, entries):
        self._entries = dict(entries)

    def __getitem__(self, key):
        return self._entries[key]

    def __iter__(self):
        return iter(self._entries)

    def __len__(self):
        return len(self._entries)


@every_way
@pytest.mark.parametrize(
    "make",
    [
        dict,
        OrderedDict,
        UserDict,
        ChainMap,
        Counter,
        MappingProxyType,
        AttrDict,
        Wrapper,
        functools.partial(defaultdict, list),
        functools.partial(Named, "train"),
        *FROZEN,
    ],
)
def test_mappings_keep_their_type_and_the_first_key_order(cat, make):
    first, second = make({"b": X, 1: X + 1, None: X}), make({None: X, 1: X + 1, "b": X})
    expected = make({"b": XX, 1: XX + 1, None: XX})
    assert_same(cat([first, second]), expected)
    assert_same(treecat.take(expected, [0, 1]), first)
    assert refusal(cat, [first, make({"b": X, 2: X, None: X})]).index == 1
    assert list(first) == ["b", 1, None]


def test_a_mapping_keeps_what_it_holds_besides_its_entries():
    assert treecat.cat([defaultdict(list, a=X)])["new"] == []
    assert_same(treecat.cat([AttrDict({"a": X})] * 2).a, XX)


@pytest.mark.parametrize("cls", [Named, *(make.func for make in FROZEN[1:])])
def test_a_mapping_s_attributes_are_static(cls):
    assert treecat.cat([cls("train", {"a": X})] * 2).name == "train"
    assert treecat.take(cls("train", {"a": X}), [0]).name == "train"
    assert "'name'" in str(refusal(treecat.cat, [cls("a", {"a": X}), cls("b", {"a": X})]))


@every_way
def test_namedtuples_keep_their_class(cat):
    class Doubling(namedtuple("Base", "x")):
        def __new__(cls, half):
            return super().__new__(cls, 2 * half)

    result = cat([Doubling(X), Doubling(X)])
    assert type(result) is Doubling
    assert_same(result.x, 2 * XX)
    twins = [namedtuple("Twin", "x")(X) for _ in range(2)]
    assert "another class" in str(refusal(cat, twins))
    assert "item.x:" in str(refusal(cat, [twins[0], twins[0]._replace(x=None)]))


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Strict:
    x: object
    scale: dataclasses.InitVar[int] = 2
    twice: object = dataclasses.field(init=False)

    def __post_init__(self, scale):
        object.__setattr__(self, "x", self.x + 1)
        object.__setattr__(self, "twice", self.x * scale)


@attrs.frozen
class WithConverter:
    x: object = attrs.field(converter=lambda x: x + 1)
    _hidden: object = 0


class Model(pydantic.BaseModel, arbitrary_types_allowed=True, extra="allow"):
    x: np.ndarray
    loss: float = 0.5

    @pydantic.field_validator("x")
    @classmethod
    def add_one(cls, x):
        return x + 1


@every_way
@pytest.mark.parametrize("cls", [Strict, WithConverter, Model])
def test_a_rebuild_runs_none_of_the_class_s_code(cat, cls):
    result = cat([cls(x=X), cls(x=X)])
    assert type(result) is cls
    assert_same(result.x, XX + 1)
    assert_same(next(iter(treecat.iter_batches(cls(x=XX), 2))).x, X + 1)


def test_all_fields_are_joined():
    assert_same(treecat.cat([Strict(x=X)] * 2).twice, 2 * (XX + 1))
    assert treecat.cat([WithConverter(X, 1), WithConverter(X, 2)])._hidden == [1, 2]
    model = treecat.cat([Model(x=X, more=X)] * 2)
    assert model.loss == [0.5, 0.5]
    assert_same(model.more, XX)
    assert_same(treecat.cat([SimpleNamespace(a=X)] * 2), SimpleNamespace(a=XX))


def test_no_state_of_one_batch_is_left_behind():
    @dataclasses.dataclass
    class Batch:
        x: object

        def __post_init__(self):
            self.size = len(self.x)

        @functools.cached_property
        def total(self):
            return self.x.sum()

    batch = Batch(X)
    assert batch.total == 1
    result = treecat.cat([batch, batch])
    assert result.total == 2
    assert not hasattr(result, "size")
    assert treecat.convert(batch, "numpy").size == 2


def test_a_private_attribute_without_a_default_is_unset():
    class Lazy(Model):
        _total: int

    joined = treecat.cat([Lazy(x=X)])
    assert not hasattr(joined, "_total")
    joined._total = 3
    assert joined._total == 3


def test_private_attributes_are_made_anew_from_the_rows():
    class Sized(pydantic.BaseModel, arbitrary_types_allowed=True):
        x: np.ndarray
        split: str
        _size: int = pydantic.PrivateAttr(default_factory=lambda data: len(data["x"]))
        _title: str = pydantic.PrivateAttr(default_factory=lambda data: data["split"].title())
        _seen: list = pydantic.PrivateAttr(default=[])

    model = Sized(x=X, split="test")
    joined, cut = treecat.cat([model, model]), treecat.take(model, [0])
    assert (joined._size, cut._size, cut._title, cut._seen) == (4, 1, "Test", [])
    assert not hasattr(joined, "_title")  # its factory cannot take a list
    assert joined._seen is not cut._seen


@pytest.mark.parametrize("slots", [False, True])
def test_a_cached_hash_is_computed_anew(slots):
    @attrs.frozen(cache_hash=True, slots=slots)
    class Hashed:
        x: object = attrs.field(eq=lambda x: (str(x.dtype), *x.tolist()))

    class Derived(Hashed):
        pass

    @attrs.frozen(slots=slots)
    class Uncached(Hashed):
        pass

    for cls in (Hashed, Derived, Uncached):
        before = hash(value := cls(X / 2))
        assert hash(treecat.cat([cls(X), cls(X)])) == hash(cls(XX)) != before
        assert hash(treecat.take(cls(XX), [0, 1])) == hash(cls(X))
        assert hash(treecat.convert(value, "numpy", floats="float32")) == hash(
            cls((X / 2).astype("float32"))
        )


def test_an_unknown_object_is_a_scalar_until_it_is_registered():
    class Box:
        def __init__(self, x, unit):
            self.x, self.unit = x, unit

    boxes = [Box(X, "m"), Box(X, "m")]
    assert treecat.cat(boxes) == boxes
    for _ in range(2):
        treecat.register_node(Box, lambda b: ([b.x], b.unit), lambda unit, xs: Box(*xs, unit))
    assert_same(vars(treecat.cat(boxes)), {"x": XX, "unit": "m"})
    assert "static" in str(refusal(treecat.cat, [*boxes, Box(X, "km")]))
    assert optree.tree_leaves(boxes) == boxes


def test_register_node_wins_over_the_automatic_rules():
    @dataclasses.dataclass
    class Audio:
        x: object
        rate: object

    assert treecat.cat([Audio(X, 8)] * 2).rate == [8, 8]
    treecat.register_node(Audio, lambda a: ([a.x], a.rate), lambda rate, xs: Audio(*xs, rate))
    assert treecat.cat([Audio(X, 8)] * 2).rate == 8
    assert_same(treecat.cat([Audio(X, np.array([np.nan, 1])) for _ in "ab"]).x, XX)
    refusal(treecat.cat, [Audio(X, np.array([0, 1])), Audio(X, np.array([0, 2]))])


@pytest.mark.parametrize("checks", [False, True])
def test_a_path_names_its_own_field_where_two_hold_one_array(checks):
    class Example:
        def __init__(self, ids, labels):
            self.labels, self.ids = labels, ids
            assert not checks or ids.ndim == 2

    treecat.register_node(Example, lambda e: ([e.ids, e.labels], None), lambda _, xs: Example(*xs))
    items = [Example(x, x) for x in (np.ones((1, 1), int), np.ones((1, 2), int))]
    if checks:
        assert "[0], [1]" in str(refusal(treecat.cat, items, pad={"ids": 0, "labels": -100}))
    joined = treecat.cat(items, pad={0: 0, 1: -100} if checks else {"ids": 0, "labels": -100})
    assert (joined.ids[0, 1], joined.labels[0, 1]) == (0, -100)


def test_bad_registrations_are_refused():
    for arguments in [(object(),), (Named,), (dict, len, len), (Named, len)]:
        with pytest.raises(TypeError):
            treecat.register_node(*arguments)
    assert treecat.cat([{"a": 1}]) == {"a": [1]}


def test_a_type_registered_with_optree_is_a_container():
    class Box:
        def __init__(self, x):
            self.x = x

    optree.register_pytree_node(
        Box, lambda box: ([box.x], None), lambda _, xs: Box(*xs), namespace="elsewhere"
    )
    assert_same(treecat.cat([Box(X), Box(X)]).x, XX)


def test_other_users_of_optree_still_get_sorted_keys():
    assert optree.tree_leaves({"b": 1, "a": 2}) == [2, 1]


@pytest.mark.parametrize("tree", [{"a": X}, X, "text", Strict(x=X), None, {1, 2}])
def test_one_tree_is_not_taken_for_the_items(tree):
    assert "cat needs" in str(refusal(treecat.cat, tree))
    assert "stack needs" in str(refusal(treecat.stack, tree))
