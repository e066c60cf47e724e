from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import treecat

from .backends import assert_same, every_way, refusal
from .test_containers import FROZEN


@jax.tree_util.register_dataclass
@dataclass
class Episode:
    seen: object
    name: str = field(default="a", metadata={"static": True})


def forward(x, rows):
    joined = treecat.cat([Episode(x), Episode(2 * x)])
    padded = treecat.cat((x[None, :n] for n in (1, 2)), pad=0)
    return treecat.stack([treecat.take(joined, rows)] * 6).seen.sum() + treecat.take(padded, 1)[1]


def test_joins_and_cuts_work_under_transformations():
    x, rows = jnp.ones((2, 2)), jnp.array([[0, 1], [2, -2]])
    assert jax.jit(forward)(x[0], rows[0]) == forward(x[0], rows[0]) == 13
    assert jax.jit(jax.vmap(jax.grad(forward)))(x, rows).tolist() == [[6, 7], [24, 1]]


def test_a_traced_index_cuts_only_jax_arrays():
    cut = jax.jit(lambda rows: treecat.take((jnp.ones(2), ["a", "b"]), rows)[0])
    assert "traced" in str(refusal(cut, jnp.array([0])))
    with pytest.raises(IndexError):
        jax.jit(lambda x: treecat.take(x, [2]))(jnp.ones(2))


@every_way
def test_static_fields_must_be_equal(cat):
    assert cat([Episode(jnp.ones(1))] * 2).name == "a"
    refusal(cat, [Episode(jnp.ones(1)), Episode(jnp.ones(1), "b")])


@every_way
@pytest.mark.parametrize("count", [2, 70])
def test_devices_are_kept_and_never_mixed(cat, count):
    free = jnp.ones(2)
    first, second = (jax.device_put(free, device) for device in jax.devices())
    assert cat([free] + [second] * count).devices() == second.devices()
    assert not cat([free] * count).committed
    message = str(refusal(cat, [first] * count + [second]))
    assert all(str(device) in message for device in jax.devices())
    assert cat([first, second] * count, device="cpu:1").devices() == second.devices()


def test_batches_stay_on_or_go_to_a_device():
    first, second = jax.devices()
    x = jax.device_put(jnp.arange(5), second)
    assert {b.device for b in treecat.iter_batches(x, 2, shuffle=True)} == {second}
    assert {b.device for b in treecat.iter_batches(x, 2, device=first)} == {first}
    result = treecat.map_batches(lambda b: (b, b.device.id), x, 3, device=first)
    assert_same(result, (x, [0, 0]))
    refusal(treecat.to_device, x, "cpu:2")


@every_way
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_sharded_arrays_are_cut_and_joined(cat, axis_type):
    mesh = jax.make_mesh((2,), ("rows",), (axis_type,))
    x = jax.device_put(jnp.arange(8), NamedSharding(mesh, PartitionSpec("rows")))
    assert cat([x] * 40).tolist() == [*range(8)] * 40
    assert cat(treecat.iter_batches(x, 3)).tolist() == [*range(8)]
    assert treecat.take(x, slice(1, 4)).tolist() == [1, 2, 3]
    assert treecat.take(x, 5) == 5


@every_way
def test_random_keys_and_bfloat16_are_arrays_like_any_other(cat):
    keys = jax.random.split(jax.random.key(0), 7)
    assert (cat(treecat.iter_batches(keys, 1)) == keys).all()
    assert (treecat.stack(treecat.unstack(keys)) == keys).all()
    x = jnp.arange(7, dtype=jnp.bfloat16)
    assert_same(cat(treecat.iter_batches(x, 1)), x)
    assert cat([x[None, :1], x[None, :2]], pad=3).tolist() == [[0, 3], [0, 1]]


def test_a_donated_input_leaves_the_result_whole():
    x = jnp.arange(4)
    results = treecat.cat([x]), next(treecat.iter_batches(x, 4))
    x.delete()
    assert [result.tolist() for result in results] == [[0, 1, 2, 3]] * 2


def test_pad_last_traces_once():
    traces = []
    step = jax.jit(lambda x: traces.append(1) or x + 1)
    assert treecat.map_batches(step, jnp.arange(11), 4, pad_last=True).tolist() == [*range(1, 12)]
    assert traces == [1]


@every_way
@pytest.mark.parametrize("count", [1, 4, 5, 40])
def test_a_weak_type_is_lost_on_every_path(cat, count):
    weak = jnp.full(2, 1.0)
    assert weak.weak_type
    results = cat([weak] * count), treecat.stack([weak] * count), cat([weak[0]] * count)
    assert not any(result.weak_type for result in results)


def test_host_data_is_fed_to_a_sharding_and_stored_from_it(tmp_path):
    sharding = NamedSharding(jax.make_mesh((2,), ("rows",)), PartitionSpec("rows"))
    data = {"x": np.arange(8), "t": np.array(1)}
    batches = treecat.iter_batches(data, 4, to="jax", device=sharding, prefetch=1)
    for batch in batches:
        assert (batch["x"].sharding, batch["t"].sharding.spec) == (sharding, PartitionSpec())
    treecat.cat(batches, directory=tmp_path)
    assert np.load(tmp_path / "0-x.npy").tolist() == [*range(8)]
    assert "divide" in str(refusal(list, treecat.iter_batches(data, 3, to="jax", device=sharding)))


def test_keys_bfloat16_and_registered_classes_are_loaded(tmp_path):
    keys = jax.random.split(jax.random.key(0), 2)
    treecat.cat([Episode((keys, jnp.ones(2, jnp.bfloat16)), "b")], directory=tmp_path)
    found = treecat.load(tmp_path)
    assert (found.name, found.seen[1].dtype, bool((found.seen[0] == keys).all())) == (
        "b",
        jnp.bfloat16,
        True,
    )


def test_floats_are_rounded_for_jax_only_on_purpose():
    assert "floats=" in str(refusal(treecat.convert, np.array([0.1]), "jax"))
    assert_same(treecat.convert(np.array([0.1]), "jax", floats="float32"), jnp.array([0.1]))


class Signal:
    def __init__(self, x, rate):
        self.x, self.rate = x, rate


class Sample(NamedTuple):
    x: object
    rate: object


class StaticSample(Sample):
    pass


for cls in (Signal, StaticSample):
    jax.tree_util.register_pytree_node(
        cls, lambda value: ([value.x], value.rate), lambda rate, xs, cls=cls: cls(*xs, rate)
    )


@pytest.mark.parametrize("cls", [Signal, StaticSample])
def test_a_registered_class_is_cut_and_joined(cls):
    cut = treecat.take({"p": cls(jnp.arange(3), 8), "y": np.arange(3)}, [2, 0])
    assert (type(cut["p"]), cut["p"].x.tolist(), cut["y"].tolist()) == (cls, [2, 0], [2, 0])
    joined = treecat.cat([cut["p"]] * 2)
    assert (joined.x.tolist(), joined.rate) == ([2, 0, 2, 0], 8)


def test_what_jax_opens_unasked_keeps_our_own_rule():
    assert treecat.cat([Sample(jnp.ones(1), 8)] * 2).rate == [8, 8]
    for make in FROZEN:
        joined = treecat.cat([make({"b": 1, "a": 2}), make({"a": 4, "b": 3})])
        assert [*joined.items()] == [("b", [1, 3]), ("a", [2, 4])]


@every_way
@pytest.mark.parametrize("is_set", [False, True])
@pytest.mark.parametrize("spec", [PartitionSpec("rows"), PartitionSpec(None, "rows")], ids=str)
def test_arrays_on_an_explicit_mesh_are_padded_and_join_others(cat, is_set, spec):
    mesh = jax.make_mesh((2,), ("rows",), (AxisType.Explicit,))
    plain = [np.arange(8, dtype="int32").reshape(4, 2), np.ones((2, 6), "int32")]
    odd = np.ones((3, 3), "int32")
    with jax.set_mesh(mesh) if is_set else nullcontext():
        sharded = jax.device_put(plain, NamedSharding(mesh, spec))
        for join in (cat, treecat.stack):
            found = join(sharded, pad=-1)
            assert found.tolist() == join(plain, pad=-1).tolist()
            assert any(found.sharding.spec)
            found = join([*sharded, jnp.asarray(odd)], pad=-1, pad_side="left")
            assert found.tolist() == join([*plain, odd], pad=-1, pad_side="left").tolist()
        traced = jax.jit(lambda items: treecat.cat(items, pad=-1))(sharded)
        assert traced.tolist() == cat(plain, pad=-1).tolist()


def test_a_path_names_its_own_field_where_two_hold_one_array():
    @dataclass
    class Example:
        labels: object
        ids: object
        _fields = ()

        def __post_init__(self):
            assert self.ids.ndim == 2

    jax.tree_util.register_dataclass(Example, ["ids", "labels"], [])
    items = [Example(x, x) for x in (jnp.ones((1, 1)), jnp.ones((1, 2)))]
    joined = treecat.cat(items, pad={"ids": 0, "labels": -100})
    assert (joined.ids[0, 1], joined.labels[0, 1]) == (0, -100)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Settings:
    rate: int


def test_a_class_that_is_all_static_is_stored(tmp_path):
    data = {"x": jnp.arange(3), "settings": Settings(8)}
    assert_same(treecat.map_batches(lambda batch: batch, data, 2, directory=tmp_path), data)
    assert_same(treecat.load(tmp_path, allow_pickle=True), data)


def test_the_static_field_that_differs_is_named():
    items = [Episode(jnp.ones(1), name) for name in "ab"]
    assert "static 'name'" in str(refusal(treecat.cat, items))


@pytest.mark.parametrize("make", [np.arange, jnp.arange])
def test_a_compiled_function_does_not_get_one_order_for_all_its_calls(make):
    outside = treecat.iter_batches(make(4), 2, shuffle=True, seed=0)
    for first in (
        lambda: next(treecat.iter_batches(make(4), 2, shuffle=True)),
        lambda: next(iter(outside)),
        lambda: treecat.map_batches(lambda x: x, outside),
    ):
        assert "jax.random.permutation" in str(refusal(jax.jit(first)))

    def seeded():
        return next(treecat.iter_batches(make(4), 2, shuffle=True, seed=0))

    assert jax.jit(seeded)().tolist() == seeded().tolist()


def test_a_function_that_is_only_differentiated_may_shuffle():
    def total(x):
        return sum(batch.sum() for batch in treecat.iter_batches(x, 2, shuffle=True))

    assert jax.grad(total)(jnp.ones(3)).tolist() == [1, 1, 1]


def test_the_advice_on_float64_batches_can_be_followed():
    x = np.array([0.1, 0.2])
    advice = str(refusal(list, treecat.iter_batches(x, 2, to="jax")))
    assert "astype" in advice
    assert "floats=" not in advice
    assert next(treecat.iter_batches(x.astype("float32"), 2, to="jax")).dtype == jnp.float32


def test_widths_leave_a_step_few_shapes_to_compile():
    tokens, shapes = [[1] * (1 + n % 30) for n in range(200)], []

    @jax.jit
    def step(ids):
        shapes.append(ids.shape)
        return {"count": ids.sum(1), "tags": ids + 1}

    batches = treecat.iter_batches(tokens, max_tokens=96, pad=0, widths=[8, 16, 32], to="jax")
    result = treecat.map_batches(step, batches, pad_last=True, trim=["tags"])
    assert shapes == [(3, 32), (6, 16), (12, 8)]
    assert result["count"].tolist() == [*map(len, tokens)]
    assert [row.tolist() for row in result["tags"]] == [[2] * len(row) for row in tokens]
