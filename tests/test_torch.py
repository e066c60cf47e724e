import io
import pickle
import sys
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)
from torch.utils.flop_counter import FlopCounterMode

import treecat
from treecat import iter_batches

from .backends import assert_same, every_way, refusal
from .test_batches import order
from .test_resume import assert_resumes

on_devices = pytest.mark.only("torch", "cuda")


@every_way
@on_devices
@pytest.mark.parametrize("width", [2, 3])
def test_gradients_flow_through_a_join(cat, xp, width):
    a, b = (xp(np.ones((1, n)), "float32").requires_grad_() for n in (2, width))
    result = cat([(a.detach(), a.sum().detach()), (2 * a, a.sum()), (b, b.sum())], pad=0)
    (result[0].sum() + result[1].sum()).backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([[3, 3]], [[2] * width])


@every_way
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # torch calls it itself
def test_tangents_flow_through_a_join_and_a_cut(cat):
    with forward_ad.dual_level():
        x = forward_ad.make_dual(torch.zeros(8), torch.arange(8.0))
        assert_same(forward_ad.unpack_dual(cat(iter_batches(x, 2))).tangent, torch.arange(8.0))


@on_devices
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_leaf_that_is_trained_is_cut_afresh_for_each_batch(xp, shuffle):
    weights, seen = torch.nn.Parameter(xp(np.zeros(8), "float32")), []
    for batch in iter_batches(weights, 2, shuffle=shuffle, prefetch=2):
        seen.append(batch[0].item())
        batch.sum().backward()
        with torch.no_grad():
            weights += 1
    assert (seen, weights.grad.tolist()) == ([0, 1, 2, 3], [1] * 8)


@on_devices
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_writing_to_a_batch_leaves_an_earlier_backward_pass_whole(xp, shuffle, dtype):
    data = xp(np.full(8, 255)).to(dtype)
    weight, loss = torch.ones((), device=data.device, requires_grad=True), 0
    for x in iter_batches(data, 2, shuffle=shuffle):
        x /= 255
        loss = loss + (x * weight).sum()
    loss.backward()
    assert weight.grad == 8


@every_way
def test_the_user_s_tensors_can_still_be_resized(cat):
    x, index = torch.zeros(100_000), torch.tensor([0])
    cat([x, x])
    list(iter_batches(x, 8, sampler=index))
    treecat.convert(x, "numpy")
    assert x.resize_(200_000).shape == index.resize_(200_000).shape


@every_way
@pytest.mark.parametrize("size", [4, 700])
def test_channels_last_is_kept(cat, size):
    x = torch.rand(6, 3, size, size).contiguous(memory_format=torch.channels_last)
    results = [cat([x, x]), cat([x, x], 1), cat([x, x[..., 1:]], pad=0), treecat.take(x, [2, 0])]
    for result in [*results, *iter_batches(x, 2), *iter_batches(x, 2, shuffle=True)]:
        assert result.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(results[0], torch.cat([x, x]))
    assert torch.equal(results[1], torch.cat([x, x], 1))
    assert torch.equal(cat([x, x.contiguous()]), results[0])
    assert cat([x, x.contiguous()]).is_contiguous()


@every_way
def test_subclasses_and_return_types_are_kept(cat):
    class Tagged(torch.Tensor):
        pass

    x = torch.ones(4, 3).as_subclass(Tagged)
    assert type(cat([x, x])) is type(next(iter_batches(x, 1))) is Tagged
    top = torch.eye(3).topk(1)
    assert_same(cat([top, top]), torch.eye(3).repeat(2, 1).topk(1))
    assert cat([x.shape] * 2) == [x.shape] * 2


@every_way
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.complex128])
def test_unusual_dtypes_keep_their_values(cat, dtype):
    x = torch.arange(12.0).reshape(6, 2).to(dtype)
    result = cat(iter_batches(x, 2))
    assert (result.dtype, result.tolist()) == (dtype, x.tolist())
    assert cat([x[:1, :1], x[1:2]], pad=1).tolist() == [[0, 1], [2, 3]]


@every_way
def test_lazy_conjugates_and_half_floats_keep_their_values(cat):
    x = torch.full((6,), 1j).conj()
    assert cat([x, x]).tolist() == cat(iter_batches(x, 2)).tolist() * 2 == [-1j] * 12
    assert cat([x[:1].imag]).tolist() == [-1]
    assert cat([torch.ones(1).half(), torch.ones(1).bfloat16()]).dtype == torch.float32


@every_way
@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_layouts_are_kept(cat, layout):
    x = torch.eye(4).to_sparse(layout=layout)
    result = cat(iter_batches(x, 3))
    assert result.layout == layout
    assert_same(result.to_dense(), torch.eye(4))
    assert_same(treecat.stack(treecat.unstack(x)).to_dense(), torch.eye(4))
    assert cat([x, torch.eye(2).to_sparse(layout=layout)], pad=0).shape == (6, 4)
    assert "to_dense" in str(refusal(cat, [x, torch.eye(4)]))
    assert "to_dense" in str(refusal(cat, [torch.eye(4), x]))


@every_way
@pytest.mark.filterwarnings("ignore:.*(quantize|nested)")
def test_what_cannot_be_joined_rightly_is_refused(cat):
    a, b = (torch.quantize_per_tensor(torch.ones(2), s, 0, torch.quint8) for s in (0.5, 1.0))
    assert cat([a, a]).dequantize().tolist() == [1] * 4
    assert "scale" in str(refusal(cat, [a, b]))
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(2), torch.ones(1)])
    nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(1)])
    for leaf in (packed, nested):
        refusal(cat, [leaf, leaf])
        refusal(iter_batches, leaf, 1)


def test_a_dataloader_s_batches_are_joined():
    x, y = torch.rand(5, 3), torch.arange(5)
    assert_same(treecat.cat(DataLoader(TensorDataset(x, y), 2)), [x, y])
    assert_same(treecat.cat(DataLoader(list(zip(x, "abcde")), 2)), [x, list("abcde")])


def test_a_type_registered_with_torch_is_a_container():
    class Box:
        def __init__(self, x):
            self.x = x

    _pytree.register_pytree_node(Box, lambda box: ([box.x], None), lambda xs, _: Box(*xs))
    assert treecat.cat([Box(torch.ones(2))] * 2).x.shape == (4,)


def test_torch_s_generators_give_randperm_s_order():
    expected = torch.randperm(20, generator=torch.Generator().manual_seed(1)).tolist()
    generator = torch.Generator().manual_seed(1)
    assert order(iter_batches(np.arange(20), 8, shuffle=True, generator=generator)) == expected
    torch.manual_seed(1)
    batches = iter_batches((np.arange(20), torch.ones(20)), 8, shuffle=True)
    assert order(rows for rows, _ in batches) == expected


def generator(seed):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("stop_after", [-1, None, 1, 3])
@pytest.mark.parametrize(
    "options",
    [
        lambda seed: {"shuffle": True},
        lambda seed: {"shuffle": True, "generator": generator(seed)},
        lambda seed: {"sampler": RandomSampler(range(23))},
        lambda seed: {"sampler": WeightedRandomSampler([1] * 23, 30)},
        lambda seed: {"sampler": WeightedRandomSampler([1] * 23, 30, generator=generator(seed))},
    ],
)
def test_torch_s_orders_are_resumed(options, stop_after):
    assert_resumes(lambda seed: iter_batches(torch.arange(23), 4, **options(seed)), stop_after)


def test_a_distributed_sampler_is_resumed_through_torch_load():
    def make():
        return iter_batches(torch.arange(23), 4, sampler=DistributedSampler(range(23), 2, 1))

    batches, resumed, file = make(), make(), io.BytesIO()
    batches.sampler.set_epoch(3)
    next(batches)
    torch.save(batches.state_dict(), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert order(resumed) == list(batches.sampler)[4:]
    for each in (batches, resumed):
        each.sampler.set_epoch(4)
    assert order(resumed) == list(batches.sampler)


def test_batches_can_be_pickled():
    batches = iter_batches({"x": torch.arange(9)}, 4, shuffle=True, seed=0)
    next(iter(batches))
    assert_same(list(pickle.loads(pickle.dumps(batches))), list(batches))


@every_way
def test_devices_are_kept_and_never_mixed(cat):
    cpu, meta = torch.ones(4), torch.ones(4, device="meta")
    assert cat([meta, meta]).is_meta
    assert "is on meta but item 0 is on cpu" in str(refusal(cat, [cpu, meta]))
    result = cat([(x, [x[:1], x[:2]], np.ones(1)) for x in (cpu, meta)], device="meta")
    assert result[0].is_meta
    assert all(row.is_meta for row in result[1])
    assert type(result[2]) is np.ndarray


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"prefetch": 1}, {"copy": False}])
def test_batches_go_to_the_device(options):
    data = torch.ones(4), torch.tensor(1), [torch.ones(n) for n in range(4)]
    for x, scale, rows in iter_batches(data, 2, device="meta", **options):
        assert {x.device.type, scale.device.type, rows[0].device.type} == {"meta"}
    on_meta = iter_batches(torch.ones(9, device="meta"), 2, **options)
    assert [(x.is_meta, len(x)) for x in on_meta] == [(True, 2)] * 4 + [(True, 1)]


def test_map_batches_brings_outputs_back_to_the_data():
    def step(x):
        return torch.ones(len(x)), x.device.type

    result = treecat.map_batches(step, torch.ones(3), 2, device="meta")
    assert_same(result, (torch.ones(3), ["meta", "meta"]))
    assert treecat.map_batches(step, torch.ones(3, device="meta"), 2, device="meta")[0].is_meta


def test_modes_of_torch_change_no_result():
    x = torch.arange(12.0).reshape(6, 2)
    for mode in (torch.inference_mode(), torch.no_grad(), torch.device("meta")):
        with mode:
            batches = iter_batches((x, list(range(6))), 2, shuffle=True)
            joined, rows = treecat.cat(batches)
        assert_same(joined, x[rows])


def test_files_hold_bfloat16_and_refuse_gradients(tmp_path):
    x = torch.arange(4, dtype=torch.bfloat16)
    assert_same(treecat.cat([x[:2], x[2:]], directory=tmp_path), x)
    stored = np.load(tmp_path / "0-array.npy")
    assert_same(torch.from_numpy(stored["bfloat16"]).view(torch.bfloat16), x)
    with_gradient = [torch.ones(1), torch.ones(1, requires_grad=True)]
    assert "gradient" in str(refusal(treecat.cat, with_gradient, directory=tmp_path / "other"))


def test_channels_last_goes_into_a_file_in_row_order(tmp_path):
    x = torch.rand(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert_same(treecat.cat([x], directory=tmp_path), x)
    assert_same(np.load(tmp_path / "0-array.npy"), x.numpy())


class Output(NamedTuple):
    y: torch.Tensor
    loss: torch.Tensor


@dataclass
class State:
    out: Output
    extra: dict


def forward(x, rows):
    def step(x):
        return State(Output(2 * x, x.sum()), {"b": x, "a": None})

    joined = treecat.cat([step(x), step(x + 1)])
    padded = treecat.cat((x[:, :n] for n in (1, 2)), pad=0)
    stacked = treecat.stack([{"x": x}, {"x": -x}], 1)
    parts = [treecat.take({"x": x, "k": 1}, index) for index in (rows, slice(1, None), -1, [1, 0])]
    names = treecat.cat([SimpleNamespace(x=x)] * 2)
    return joined.out.y, joined.out.loss, joined.extra, padded, stacked, parts, names.x


@pytest.mark.parametrize("dynamic", [False, True])
def test_joins_and_cuts_compile_into_one_graph(dynamic):
    torch.compiler.reset()
    compiled = torch.compile(forward, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    rows = torch.tensor([2, -1, 0])
    for length in (3, 5):
        x = torch.rand(length, 2, requires_grad=True)
        assert_same(compiled(x, rows), forward(x, rows))


@pytest.mark.filterwarnings("ignore")
def test_joins_and_cuts_work_under_plain_compile():
    torch.compiler.reset()
    x, rows = torch.rand(3, 2), torch.tensor([2, -1, 0])
    assert_same(torch.compile(forward, backend="eager")(x, rows), forward(x, rows))


def test_a_dataloader_over_row_numbers_gives_its_own_order():
    def loader():
        return DataLoader(range(10), 4, shuffle=True, generator=generator(0))

    assert_same(list(iter_batches(torch.arange(10), batch_sampler=loader())), list(loader()))


def test_joins_and_cuts_work_under_torch_func():
    def loss(x, rows):
        joined = treecat.cat(iter([{"x": x}, {"x": 2 * x}]))
        return treecat.stack([treecat.take(joined, rows)] * 2)["x"].sum()

    rows = torch.tensor([[0, 1], [2, 2]])
    gradients = torch.func.vmap(torch.func.grad(loss))(torch.ones(2, 2), rows)
    assert gradients.tolist() == [[2, 2], [8, 0]]


def test_pad_last_compiles_once():
    graphs = []
    step = torch.compile(lambda x: x + 1, backend=lambda graph, _: graphs.append(1) or graph)
    assert treecat.map_batches(step, torch.arange(11), 4, pad_last=True).tolist() == [*range(1, 12)]
    assert graphs == [1]


def test_a_tensor_s_memory_may_move_during_a_pass():
    data, seen = torch.arange(2_000_000), []
    for batch in treecat.iter_batches(data, 1000):
        seen.append(batch)
        data.share_memory_()
    assert torch.equal(torch.cat(seen), torch.arange(2_000_000))


@pytest.mark.parametrize("size", [3, 100_000])
def test_autograd_s_zero_tensors_are_zeros(size, tmp_path):
    x = torch.ones(size, requires_grad=True)
    (slope,) = torch.autograd.grad(x.abs().sum(), x, create_graph=True)
    (zeros,) = torch.autograd.grad(slope.sum(), x)
    found = [
        treecat.cat(iter([zeros, zeros])),
        treecat.cat([zeros], directory=tmp_path),
        treecat.cat([zeros[None], zeros[None, 1:]], pad=0),
        treecat.convert(zeros, "numpy"),
        *iter_batches(zeros, size // 8 + 1, shuffle=True),
    ]
    assert not any(values.any() for values in found)


@pytest.mark.parametrize("mode", ["real", "fake"])
@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_traces_the_function_and_not_its_values(mode, pre_dispatch):
    def forward(x):
        padded = treecat.cat([x, x[:, :1]], pad=0)
        return treecat.map_batches(lambda b: b * 2, x, 1), treecat.cat(iter([x, x])), padded

    x, trace = torch.rand(8, 2), make_fx(forward, tracing_mode=mode, pre_dispatch=pre_dispatch)
    assert_same(trace(torch.zeros(8, 2))(x), forward(x))


def test_a_mode_that_only_counts_changes_nothing():
    x = torch.ones(4, 2)
    with FlopCounterMode(display=False):
        assert treecat.convert(treecat.map_batches(abs, x, 3), "numpy").sum() == 8
        assert treecat.take((x, list("abcd")), torch.tensor([3]))[1] == ["d"]


class Photo(torch.Tensor):
    pass


def photo(name):
    tensor = torch.ones(2, 3).as_subclass(Photo)
    tensor.file = name
    return tensor


@every_way
def test_a_subclass_s_attributes_are_kept_only_where_all_agree(cat, tmp_path):
    assert "'file'" in str(refusal(treecat.collate, [photo("a"), photo("b")]))
    assert "'file'" in str(refusal(cat, [torch.ones(2, 3), photo("b")]))
    results = [cat([photo("a")] * 2), cat([photo("a")], directory=tmp_path), treecat.load(tmp_path)]
    results += [treecat.collate([photo("a")] * 2), *iter_batches(photo("a"), 1, shuffle=True)]
    assert {(type(result), result.file) for result in results} == {(Photo, "a")}


def test_a_row_of_a_subclass_is_what_its_indexing_gives():
    class Frames(torch.Tensor):
        def __getitem__(self, index):
            return self.as_subclass(torch.Tensor)[index] + 100

    frames = torch.arange(2).as_subclass(Frames)
    assert (treecat.take(frames, 1), treecat.unstack(frames)) == (101, [100, 101])


def test_a_tensordataset_is_cut_into_tuples():
    x, y = torch.rand(10, 3), torch.rand(10, 1)
    assert_same(treecat.cat(iter_batches(TensorDataset(x, y), 3)), (x, y))
    assert_same(treecat.cat(DataLoader(TensorDataset(x, y), 4)), [x, y])
    assert len(treecat.cat([TensorDataset(x, y)] * 2)) == 20
    subset = torch.utils.data.Subset(TensorDataset(x), [0, 1])
    assert "Subset" in str(refusal(iter_batches, subset, 1))


def test_a_dataloader_s_names_stay_in_order():
    loader = DataLoader(list(zip(torch.rand(8, 2), "abcdefgh")), 4)
    assert treecat.cat({"name": n, "pred": x[:, 0].tolist()} for x, n in loader)["name"] == [
        *"abcdefgh"
    ]
    assert treecat.take(next(iter(loader)), [3, 1])[1] == ["d", "b"]


@torch.no_grad()
@pytest.mark.parametrize("rows", [7, 8])
def test_a_recurrent_state_is_joined_along_its_own_dim(rows):
    lstm, x = torch.nn.LSTM(3, 5, 2, batch_first=True), torch.rand(rows, 6, 3)
    message = str(refusal(treecat.map_batches, lstm, x, 4))
    assert ("dim=" in message, "pad=" in message) == (True, False)
    torch.testing.assert_close(treecat.map_batches(lstm, x, 4, dim={1: 1}), lstm(x))


@on_devices
@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64])
def test_unsigned_integers_are_gathered(xp, dtype):
    x = xp.arange(3, 400).to(dtype)
    for data in (x, x[:, 0], x[:, ::2]):
        assert treecat.take(data, [2, 0]).tolist() == [data.tolist()[2], data.tolist()[0]]


def test_text_stays_in_numpy_and_floats_are_rounded_on_purpose():
    tree = {
        "x": np.array([0.1]),
        "n": np.array([1]),
        "day": np.array([1], "M8[D]"),
        "t": np.array(["a"]),
    }
    expected = tree | {"x": torch.tensor([0.1]).bfloat16(), "n": torch.tensor([1])}
    assert_same(treecat.convert(tree, "torch", floats="bfloat16"), expected)
    assert "too large" in str(
        refusal(treecat.convert, np.array([1e300]), "torch", floats=torch.float32)
    )


def test_a_read_only_file_stays_mapped_and_unchanged(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(100_000).reshape(-1, 10))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    tensor = treecat.convert(mapped[5:, 1:], "torch")
    tensor[0] = -1
    assert (mapped[5, 1], tensor[1, 0]) == (51, 61)
    if sys.platform == "linux":
        np.load(tmp_path / "x.npy", mmap_mode="r+")[-1] = 7
        assert tensor[-1, 0] == 7  # so it was not read before
        np.save(tmp_path / "other.npy", np.zeros((10_000, 10), int))
        (tmp_path / "other.npy").replace(tmp_path / "x.npy")
        assert treecat.convert(mapped, "torch")[5, 1] == 51


def test_a_loaded_array_stays_mapped_as_a_tensor(tmp_path):
    written = treecat.cat([np.arange(100_000)], directory=tmp_path)
    tensor = treecat.convert(treecat.load(tmp_path)[5:], "torch")
    tensor[0] = -1
    assert (written[5], tensor[1]) == (5, 6)
    if sys.platform == "linux":
        np.load(tmp_path / "0-array.npy", "r+")[-1] = 7
        assert tensor[-1] == 7  # so it was not read before


def test_a_batch_sampler_is_resumed():
    def make(seed):
        sampler = RandomSampler(range(23), generator=generator(seed))
        return iter_batches(torch.arange(23), batch_sampler=BatchSampler(sampler, 4, False))

    assert len(make(0)) == 6
    assert_resumes(make, 2)
