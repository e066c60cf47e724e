import numpy as np
import pytest

from treecat import stack

from .backends import assert_same, refusal


@pytest.mark.parametrize("dim", [0, 1, 2, -1])
@pytest.mark.parametrize("count", [1, 6])
def test_arrays_gain_an_axis(xp, dim, count):
    samples = [np.arange(6, dtype="int32").reshape(2, 3) + n for n in range(count)]
    found = stack([(xp(x), xp(1, "int32"), 2) for x in samples], dim)
    assert_same(found, (xp(np.stack(samples, dim)), xp([1] * count, "int32"), np.full(count, 2)))
    refusal(stack, list(map(xp, samples)), 3)


@pytest.mark.parametrize(
    ("numbers", "dtype"),
    [
        ([True, False], "bool"),
        ([1, 2], "int64"),
        ([0.1, 2], "float64"),
        ([True, 2], "int64"),
        ([2**63, 1], "uint64"),
        ([np.float32(1), np.float32(2)], "float32"),
        ([np.int8(1), 300], "int64"),
        ([1j, 2], "complex128"),
    ],
)
def test_numbers_become_an_array(numbers, dtype):
    assert_same(stack(numbers), np.array(numbers, dtype))
    assert_same(stack([numbers, numbers]), np.array([numbers, numbers], dtype))


@pytest.mark.parametrize(
    "numbers", [[0.5, 2**53 + 1], [-1, 2**63], [1, 2**64], [1, None], [1, "a"]]
)
def test_a_number_that_would_change_is_an_error(numbers):
    assert refusal(stack, numbers).index == 1
    assert refusal(stack, [[number] * 3 for number in numbers]).index == 1


def test_other_values_are_kept_one_for_each_sample():
    sample = {"tags": ["a", "b"], "text": "a", "none": None, "grid": [[1], [2]], "empty": []}
    expected = {key: None if value is None else [value] * 2 for key, value in sample.items()}
    batch = stack([sample, sample])
    assert batch == expected
    assert batch["tags"][0] is not sample["tags"]
    assert stack([[1, 2], [3]], lists="rows") == [[1, 2], [3]]
    assert_same(stack([[np.ones(1)] * 2] * 3), [[np.ones(1)] * 2] * 3)


def test_a_mixed_list_that_holds_an_array_is_fields(xp):
    assert_same(stack([[xp.arange(2), 7]]), [xp.arange(1, 2), np.array([7])])


def test_ragged_samples_need_pad(xp):
    samples = [xp([1], "int32"), xp([], "float32"), xp([2, 3], "int32")]
    assert "pad=" in str(refusal(stack, samples))
    assert "pad=" in str(refusal(stack, [[1], [2, 3]]))
    expected = [[-1, 1], [-1, -1], [2, 3]]
    assert_same(stack(samples, pad=-1, pad_side="left"), xp(expected, "int32"))
    assert_same(stack([[1], [], [2, 3]], pad=-1, pad_side="left"), np.array(expected))


def test_samples_whose_sizes_only_add_up_are_refused(xp):
    refusal(stack, [xp.arange(n) for n in (2, 1, 3, 2, 2, 2)])
    refusal(stack, [xp.arange(1), xp(1, "int32")])
    refusal(stack, [xp(1, "int32"), xp.arange(1)])


def test_a_generator_may_reuse_its_buffer():
    def steps():
        step = {"seen": np.zeros(1), "ids": [0]}
        for number in range(3):
            step["seen"][0] = step["ids"][0] = number
            yield step

    assert_same(stack(steps()), {"seen": np.arange(3.0)[:, None], "ids": np.arange(3)[:, None]})
    assert "no items" in str(refusal(stack, iter([])))


@pytest.mark.only("numpy", "torch", "jax")
@pytest.mark.parametrize("width", [10, 10_000, 1_000_000])
@pytest.mark.parametrize("dim", [0, -1])
def test_large_samples_are_stacked_and_checked_as_small_ones_are(xp, width, dim):
    samples = [np.arange(2 * width, dtype="int32").reshape(2, -1) + n for n in range(6)]
    assert_same(stack(list(map(xp, samples)), dim), xp(np.stack(samples, dim)))
    samples[4] = samples[4][:, :1]
    assert refusal(stack, list(map(xp, samples)), dim).index == 4
