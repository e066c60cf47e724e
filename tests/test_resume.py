import json
import random
import sys
from pathlib import Path

import numpy as np
import pytest

from treecat import iter_batches


class Sampler:
    def __init__(self, generator):
        self.generator = generator

    def __iter__(self):
        rows = list(range(23))
        (self.generator or random).shuffle(rows)
        return iter(rows[:19])


ORDERS = {
    "none": lambda seed: {},
    "seed": lambda seed: {"shuffle": True, "seed": seed},
    "global": lambda seed: {"shuffle": True},
    "generator": lambda seed: {"shuffle": True, "generator": np.random.default_rng(seed)},
    "philox": lambda seed: {
        "shuffle": True,
        "generator": np.random.Generator(np.random.Philox(seed)),
    },
    "legacy": lambda seed: {"shuffle": True, "generator": np.random.RandomState(seed)},
    "array": lambda seed: {"sampler": np.arange(23)[::-1]},
    "sampler": lambda seed: {"sampler": Sampler(random.Random(seed))},
    "global sampler": lambda seed: {"sampler": Sampler(None)},
}


def passes(batches, count):
    return [[batch.tolist() for batch in batches] for _ in range(count)]


def seed_globally(seed):
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def assert_resumes(make, stop_after):
    """`make(seed)` gives batches. None stops after a pass, and -1 before the first."""
    batches, rest = make(1), []
    if stop_after != -1:
        passes(batches, 1)
    if stop_after and stop_after > 0:
        running = iter(batches)
        for _ in range(stop_after):
            next(running)
    text = json.dumps(batches.state_dict())
    if stop_after and stop_after > 0:
        rest = passes(running, 1)
    seed_globally(0)
    expected = rest + passes(batches, 2)
    assert len(text) < 25_000
    resumed = make(2)
    resumed.load_state_dict(json.loads(text))
    again = make(3)
    again.load_state_dict(resumed.state_dict())
    for each in (resumed, again):
        seed_globally(0)  # as a checkpoint would restore them
        assert passes(each, len(expected)) == expected


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("stop_after", [-1, None, 1, 3, 4])
@pytest.mark.parametrize("options", [{}, {"prefetch": 2, "drop_last": True}])
def test_resuming_gives_the_rest_of_this_pass_and_the_later_ones(order, stop_after, options):
    def make(seed):
        return iter_batches(np.arange(23), 4, **ORDERS[order](seed), **options)

    assert_resumes(make, stop_after)


def test_saving_changes_no_order_and_loading_no_global_generator():
    np.random.seed(0)
    expected = passes(iter_batches(np.arange(9), 4, shuffle=True), 3)
    np.random.seed(0)
    batches = iter_batches(np.arange(9), 4, shuffle=True)
    first, state = passes(batches, 1), batches.state_dict()
    assert first + passes(batches, 2) == expected
    np.random.seed(5)
    batches.load_state_dict(state)
    assert (
        np.concatenate(list(batches)).tolist() == np.random.RandomState(5).permutation(9).tolist()
    )


def test_another_batch_size_goes_on_from_the_same_row():
    batches, resumed = iter_batches(np.arange(9), 4), iter_batches(np.arange(9), 3)
    for _ in batches:
        break
    resumed.load_state_dict(batches.state_dict())
    assert passes(resumed, 1) == [[[4, 5, 6], [7, 8]]]


def test_a_state_that_does_not_fit_is_refused_and_changes_nothing():
    batches = iter_batches(np.arange(9), 4, shuffle=True, seed=0)
    next(batches)
    state = batches.state_dict()
    other, twin = (iter_batches(np.arange(9), 4, shuffle=True, seed=1) for _ in range(2))
    for bad, words in [
        (state | {"rows": 10}, "10 rows"),
        (state | {"version": 3}, "Upgrade"),
        (state | {"order": "unshuffled"}, "same shuffle"),
        (state | {"pass": json.loads(state["pass"]) | {"checksum": 0}}, "drawn again"),
        (state | {"sources": {"generator": "AAAA"}}, "not a state_dict"),
        ({}, "not a state_dict"),
    ]:
        with pytest.raises(ValueError, match=words):
            other.load_state_dict(bad)
    assert passes(other, 2) == passes(twin, 2)


@pytest.mark.parametrize("order", ["none", "seed", "generator", "array"])
def test_a_state_stored_in_format_1_resumes(order):
    stored = json.loads(Path(__file__).with_name("states_v1.json").read_text())[order]
    batches = iter_batches(np.arange(23), 5, **ORDERS[order](2))
    batches.load_state_dict(stored["state"])
    assert np.concatenate(list(batches)).tolist() == stored["rest"]
    assert np.concatenate(list(batches)).tolist() == stored["next"]


def test_saving_leaves_two_loaders_their_own_orders():
    def orders(saves):
        np.random.seed(0)
        both, found = [iter_batches(np.arange(9), 9, shuffle=True) for _ in "ab"], []
        for epoch in range(3):
            found += [passes(batches, 1) for batches in both]
            for batches in both * saves:
                batches.state_dict(), len(batches), repr(batches)
            np.random.seed(epoch + 1)
        return found

    assert orders(saves=True) == orders(saves=False)


def resumed_from(state):
    batches = iter_batches(np.arange(6), 2, shuffle=True, seed=0)
    batches.load_state_dict(state)
    return batches


def test_len_does_not_move_the_saved_place():
    batches = iter_batches(np.arange(6), 2, shuffle=True, seed=0)
    running = enumerate(batches)
    states = [batches.state_dict() for _ in zip(range(len(batches)), running)]
    assert passes(resumed_from(states[-1]), 2) == [[], *passes(batches, 1)]


def test_a_pass_whose_loop_was_left_after_its_last_batch_is_over():
    both = [iter_batches(np.arange(6), 2, shuffle=True, seed=0) for _ in "ab"]
    for _ in zip(*both):
        pass
    for batches in both:
        assert passes(resumed_from(batches.state_dict()), 1) == passes(batches, 1)


@pytest.mark.parametrize("inner", [lambda batches: next(iter(batches)), list])
def test_the_outermost_loop_s_place_is_saved(inner):
    batches = iter_batches(np.arange(6), 2, shuffle=True, seed=0)
    outer = iter(batches)
    next(outer)
    inner(batches)
    resumed = resumed_from(batches.state_dict())
    assert passes(resumed, 2) == passes(outer, 1) + passes(batches, 1)


def test_repr_says_what_the_batches_hold():
    batches = iter_batches({"x": np.arange(5), "y": [1] * 5}, 2, shuffle=True)
    expected = "3 batches of 5 rows with ['x'], ['y']; batch_size=2, shuffled"
    assert repr(batches) == f"<treecat.Batches: {expected}>"
    assert "batches of 5 rows" in repr(iter_batches(np.arange(5), 2, sampler=iter([1])))


def keys_of(state):
    """As torch.distributed.checkpoint flattens them."""
    return {key: keys_of(x) if isinstance(x, dict) else None for key, x in state.items()}


@pytest.mark.parametrize("order", ORDERS)
def test_a_state_has_the_same_keys_at_every_moment(order):
    batches = iter_batches(np.arange(23), 4, **ORDERS[order](0))
    first = keys_of(batches.state_dict())
    assert [keys_of(batches.state_dict()) for _ in batches] == [first] * len(list(batches))
    assert keys_of(batches.state_dict()) == first


@pytest.mark.parametrize("options", [{}, {"lengths": np.arange(23) % 5}, {"shard": (1, 2)}])
def test_set_epoch_gives_that_pass_of_the_seed(options):
    def make():
        return iter_batches(np.arange(23), 4, shuffle=True, seed=3, **options)

    expected, batches = passes(make(), 6), make()
    for number in (2, 3, 0, 0, 4):
        next(batches)
        batches.set_epoch(number)
        assert passes(batches, 2) == expected[number : number + 2]


@pytest.mark.parametrize("order", ["none", "seed", "generator"])
@pytest.mark.parametrize("is_numbered", [False, True])
def test_a_loaded_pass_goes_on_after_its_own_set_epoch(order, is_numbered):
    def make():
        return iter_batches(np.arange(8), 4, **ORDERS[order](0))

    expected, batches = passes(make(), 3), make()
    passes(batches, 1)
    if is_numbered:
        batches.set_epoch(1)
    middle, end = (batches.state_dict() for _ in batches)
    for state, number, rest in [(middle, 1, expected[1][1:]), (end, 2, expected[2])]:
        resumed = make()
        resumed.load_state_dict(state)
        resumed.set_epoch(number)
        assert passes(resumed, 1) == [rest]


def test_set_epoch_reaches_a_sampler_and_moves_a_fresh_generator_on():
    class Rotating:
        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            return iter(np.roll(range(3), getattr(self, "epoch", 0)))

    batches = iter_batches(np.arange(3), 3, sampler=Rotating())
    batches.set_epoch(1)
    assert passes(batches, 1) == [[[2, 0, 1]]]
    first, second = (iter_batches(np.arange(9), 9, **ORDERS["generator"](0)) for _ in "ab")
    second.set_epoch(2)
    assert passes(second, 1) == passes(first, 3)[2:]


def test_a_state_by_length_names_the_batch_size_that_it_needs():
    options = {"lengths": np.arange(23) % 5, "shuffle": True, "seed": 0}
    batches = iter_batches(np.arange(23), 4, **options)
    next(batches)
    with pytest.raises(ValueError, match="batch_size"):
        iter_batches(np.arange(23), 5, **options).load_state_dict(batches.state_dict())


def test_lightning_s_next_epoch_does_not_finish_a_pass_that_it_left_early():
    batches, resumed = (iter_batches(np.arange(8), 2, shuffle=True, seed=0) for _ in "ab")
    batches.batch_sampler.sampler.set_epoch(0)
    next(iter(batches))
    resumed.load_state_dict(batches.state_dict())
    resumed.batch_sampler.sampler.set_epoch(1)
    assert passes(resumed, 2) == passes(batches, 2)
