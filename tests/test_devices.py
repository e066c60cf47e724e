"""Uploads and process groups, against stand-ins for accelerators."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import treecat
from treecat.distributed._channel import Channel


@pytest.fixture
def gpus(monkeypatch):
    """Tensors stay on the CPU, and each move, stream and use of a device is noted."""
    local, real_to = threading.local(), torch.Tensor.to
    log = SimpleNamespace(moves=[], streams=[], used=set())

    def current_device():
        return getattr(local, "device", 0)

    def set_device(device):
        local.device = torch.device(device).index
        log.used.add(local.device)

    def to(tensor, device, *arguments, **options):
        if not str(device).startswith(("cuda", "mps")):
            return real_to(tensor, device, *arguments, **options)
        number = torch.device(device).index
        is_user = threading.current_thread() is threading.main_thread()
        log.moves.append((current_device() if number is None else number, is_user))
        return tensor

    def new_stream(device):
        log.streams.append(device)
        return SimpleNamespace(synchronize=lambda: None)

    replaced = {"current_device": current_device, "set_device": set_device, "Stream": new_stream}
    for name, function in (replaced | dict.fromkeys(["current_stream", "set_stream"], id)).items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x: log.used.add(current_device()) or x)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    set_device("cuda:1")
    return log


class Tagged(torch.Tensor):
    pass


def data():
    x = torch.ones(6)
    return x, x.clone(), [x[:n] for n in range(6)], x.as_subclass(Tagged), torch.eye(6).to_sparse()


def test_every_leaf_goes_to_the_user_s_device_through_one_stream(gpus):
    running = iter(treecat.iter_batches(data(), 2, device="cuda", prefetch=2))
    next(running)
    torch.cuda.set_device("cuda:2")  # the pass has resolved its device already
    assert len(list(running)) == 2
    assert {number for number, _ in gpus.moves} == {1}
    assert (gpus.streams, gpus.used) == ([torch.device("cuda:1")], {1, 2})
    assert gpus.moves.count((1, False)) == 2 * 3  # the plain tensors, ahead of the user


def test_converted_batches_are_uploaded_ahead_too(gpus):
    tree = np.ones(4), [[1], [2, 3]] * 2
    assert (
        len(list(treecat.iter_batches(tree, 2, pad=0, to="torch", device="cuda", prefetch=1))) == 2
    )
    assert gpus.moves.count((1, False)) == 4


def test_only_the_user_s_thread_calls_metal(gpus):
    assert len(list(treecat.iter_batches(data(), 2, device="mps", prefetch=2))) == 3
    assert {is_user for _, is_user in gpus.moves} == {True}


def test_a_tensor_that_is_on_a_device_already_is_not_pinned(gpus, monkeypatch):
    class Decoded:
        """Its rows are made on a device, as a transform may make them."""

    treecat.register_leaf(
        Decoded,
        cat=list,
        take=lambda _, rows: torch.ones(len(rows), device="meta"),
        length=lambda _: 4,
    )
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda _: pytest.fail("It was pinned."))
    assert len(list(treecat.iter_batches(Decoded(), 2, device="cuda", prefetch=1))) == 2
    assert {is_user for _, is_user in gpus.moves} == {True}


@pytest.mark.parametrize(
    ("config", "kind", "for_cpu", "for_accelerator"),
    [
        ("mps:gloo", "mps", "mps:0", "mps:0"),
        ("xpu:xccl", "xpu", "xpu:0", "xpu:0"),
        ("cpu:gloo,xpu:xccl", "xpu", "cpu", "xpu:0"),
        ("cuda:nccl", "cuda", "cuda:0", "cuda:0"),
        ("cpu:gloo,cuda:gloo", "cuda", "cpu", "cpu"),
        ("cpu:gloo,cuda:gloo", "mps", "cpu", "cpu"),
    ],
)
def test_ranks_talk_through_a_device_that_their_group_serves(
    config, kind, for_cpu, for_accelerator, monkeypatch
):
    answers = {"is_initialized": True, "get_rank": 0, "get_process_group_ranks": [0, 1]}
    for name, answer in (answers | {"get_backend_config": config}).items():
        monkeypatch.setattr(torch.distributed, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device(kind))
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    channel = Channel(SimpleNamespace(bound_device_id=None))
    wires = [str(channel._wire(torch.device(name))) for name in ("cpu", f"{kind}:0")]
    assert wires == [for_cpu, for_accelerator]
