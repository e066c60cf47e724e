"""transformers' own classes, with a tokenizer and a model that need no download."""

from functools import partial

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from transformers.cache_utils import Cache, LinearAttentionLayer

import treecat

from .backends import every_way, refusal

TEXTS = ["a b c", "b", "c a b a c b", "a c", "c"]


def tokenizer_for(side="right"):
    core = Tokenizer(models.WordLevel({"[PAD]": 0, "a": 1, "b": 2, "c": 3}, "a"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]", padding_side=side)


def word_ids(encoding):
    return [encoding.word_ids(row) for row in range(len(encoding["input_ids"]))]


@every_way
@pytest.mark.parametrize("options", [{}, {"padding": True, "return_tensors": "pt"}])
def test_word_ids_follow_their_rows(cat, options):
    enc = tokenizer_for()(TEXTS, **options)
    expected = word_ids(enc)
    assert word_ids(treecat.take(enc, [3, 1])) == [expected[3], expected[1]]
    assert treecat.take(enc, 1).word_ids() == expected[1]
    joined, rows = cat(treecat.iter_batches((enc, [*range(5)]), 2, shuffle=True))
    assert word_ids(joined) == [expected[row] for row in rows]
    assert word_ids(treecat.map_batches(lambda batch: batch, enc, 3, pad_last=True)) == expected
    assert word_ids(treecat.to_device(enc, "cpu")) == word_ids(enc) == expected


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_gives_what_the_tokenizer_s_own_would(side, tmp_path):
    tokenizer, options = tokenizer_for(side), {"pad": 0, "pad_side": side}
    expected = tokenizer(TEXTS, padding=True, return_tensors="pt")
    enc = tokenizer(TEXTS)
    batches = treecat.iter_batches(enc, max_tokens=6, to="torch", **options)
    for found in (
        treecat.collate(list(map(tokenizer, TEXTS)), **options),
        next(treecat.iter_batches(enc, 5, to="torch", **options)),
        treecat.map_batches(lambda batch: batch, batches, **options),
        treecat.map_batches(lambda batch: batch, batches, directory=tmp_path, **options),
        treecat.load(tmp_path),
    ):
        torch.testing.assert_close(found.data, expected.data)
        assert (type(found), word_ids(found)) == (type(expected), word_ids(expected))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("width", [None, 8])
def test_pad_takes_every_fill_from_the_tokenizer(side, width):
    tokenizer = tokenizer_for(side)
    tokenizer.pad_token = "c"
    fields = ("token_type_ids", "special_tokens_mask", "offsets_mapping")
    encode = partial(tokenizer, TEXTS, **{f"return_{name}": True for name in fields})
    expected = encode(
        padding="max_length" if width else True, max_length=width, return_tensors="pt"
    )
    options = {"pad": tokenizer, "widths": width and [width], "to": "torch"}
    found = next(treecat.iter_batches(encode(), 5, **options))
    torch.testing.assert_close(found.data, expected.data)
    assert word_ids(found) == word_ids(expected)


def test_overflowing_windows_need_aligned_false():
    def step(texts):
        return tokenizer_for()(texts, max_length=4, truncation=True, return_overflowing_tokens=True)

    assert "aligned=False" in str(refusal(treecat.map_batches, step, TEXTS, 2))
    assert len(treecat.map_batches(step, TEXTS, 2, aligned=False)["input_ids"]) == 6


@pytest.fixture(scope="module")
def model():
    config = GPT2Config(vocab_size=4, n_embd=8, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    return GPT2LMHeadModel(config).eval().requires_grad_(False)


def test_a_cache_s_tensors_go_with_the_device(model):
    output = model(torch.ones(2, 3, dtype=torch.long), use_cache=True)
    (key,) = set(output) - {"logits"}
    (moved,) = treecat.cat(iter([output]), device="meta")[key]
    assert {(layer.keys.is_meta, layer.values.is_meta) for layer in moved.layers} == {(True, True)}
    assert output[key].layers[0].keys.is_cpu


def test_a_model_output_is_stored_and_generation_names_whole(model, tmp_path):
    ids = torch.ones(4, 3, dtype=torch.long)
    options = {"use_cache": False, "output_hidden_states": True}
    result = treecat.map_batches(lambda batch: model(batch, **options), ids, 3, directory=tmp_path)
    found = treecat.load(tmp_path)
    assert (type(found), found.logits is found["logits"]) == (type(result), True)
    torch.testing.assert_close(found.hidden_states, result.hidden_states)

    def generate(batch):
        steps = {"min_new_tokens": len(batch), "max_new_tokens": len(batch), "pad_token_id": 0}
        return model.generate(batch, output_scores=True, return_dict_in_generate=True, **steps)

    assert 'whole=["scores"]' in str(refusal(treecat.map_batches, generate, ids, 3, pad=0))
    assert [*map(len, treecat.map_batches(generate, ids, 3, pad=0, whole=["scores"]).scores)] == [
        3,
        1,
    ]


def test_a_cache_s_recurrent_states_go_with_the_device():
    layer = LinearAttentionLayer()
    layer.update_conv_state(torch.ones(2, 3, 4))
    layer.update_recurrent_state(torch.ones(2, 3))
    (moved,) = treecat.to_device(Cache(layers=[layer]), "meta").layers
    assert (moved.conv_states[0].is_meta, moved.recurrent_states[0].is_meta) == (True, True)
    assert (layer.conv_states[0].is_cpu, layer.recurrent_states[0].is_cpu) == (True, True)
    assert treecat.to_device([layer], "meta")[0].conv_states[0].is_meta
    assert moved.has_previous_state is not layer.has_previous_state
