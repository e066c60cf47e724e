"""The logic of uploads, against a stand-in for CUDA's rule: each thread has its own device."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import treecat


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
