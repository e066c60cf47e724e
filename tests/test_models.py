"""Real models, whose results in batches must equal those of one big batch."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import treecat

from .pages import INFERENCE, run_page

BERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
GPT = "distilbert/distilgpt2"
TEXTS = [
    "Fine.",
    "An unforgettably tedious film, far longer than it has any right to be.",
    "I loved it!",
    "No.",
    "Worth seeing twice, or perhaps three times.",
]
ALL_OUTPUTS = {"output_hidden_states": True, "output_attentions": True}


def tokenizer_for(name, side):
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return lambda texts: tokenizer(texts, padding=True, return_tensors="pt"), tokenizer


def assert_equal_on_tokens(found, expected, mask):
    pairs = mask[:, None, :, None] & mask[:, None, None, :]
    assert len(found.hidden_states) == len(expected.hidden_states) == len(found.attentions) + 1
    for a, b in zip(found.hidden_states, expected.hidden_states):
        torch.testing.assert_close(a[mask], b[mask], atol=1e-3, rtol=1e-3)
    for a, b in zip(found.attentions, expected.attentions):
        torch.testing.assert_close(a * pairs, b * pairs, atol=1e-4, rtol=1e-3)


def word_ids(encoding):
    return [encoding.word_ids(row) for row in range(len(encoding["input_ids"]))]


@pytest.mark.parametrize("on_disk", [False, True])
@torch.no_grad()
def test_distilbert_with_dynamic_padding(on_disk, tmp_path):
    encode, _ = tokenizer_for(BERT, "right")
    model = AutoModelForSequenceClassification.from_pretrained(BERT, attn_implementation="eager")

    def step(texts):
        enc, labels = encode(texts), torch.ones(len(texts), dtype=torch.long)
        return {"text": texts, "enc": enc, "out": model(**enc, labels=labels, **ALL_OUTPUTS)}

    result = treecat.map_batches(step, TEXTS, 2, pad=0, directory=tmp_path if on_disk else None)
    whole = step(TEXTS)
    assert result["text"] == TEXTS
    assert [type(value) for value in result.values()] == [type(value) for value in whole.values()]
    torch.testing.assert_close(result["enc"].data, whole["enc"].data)
    assert word_ids(result["enc"]) == word_ids(whole["enc"])
    torch.testing.assert_close(result["out"].logits, whole["out"].logits, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        result["out"].loss @ torch.tensor([0.4, 0.4, 0.2]), whole["out"].loss
    )
    assert_equal_on_tokens(result["out"], whole["out"], whole["enc"].attention_mask.bool())


@torch.no_grad()
def test_distilgpt2_padded_on_the_left():
    encode, tokenizer = tokenizer_for(GPT, "left")
    model = AutoModelForCausalLM.from_pretrained(GPT, attn_implementation="eager")

    def step(texts):
        enc = encode(texts)
        positions = (enc.attention_mask.cumsum(1) - 1).clamp(min=0)
        return enc, model(**enc, position_ids=positions, **ALL_OUTPUTS)

    pad = {(): 0, "0.input_ids": tokenizer.pad_token_id}
    enc, out = treecat.map_batches(step, TEXTS, 2, pad=pad, pad_side="left")
    whole_enc, whole = step(TEXTS)
    torch.testing.assert_close(enc.data, whole_enc.data)
    assert word_ids(enc) == word_ids(whole_enc)
    torch.testing.assert_close(out.logits[:, -1], whole.logits[:, -1], atol=1e-3, rtol=1e-4)
    assert_equal_on_tokens(out, whole, enc.attention_mask.bool())
    (cache,) = (key for key in whole if type(whole[key]).__name__.endswith("Cache"))
    assert [type(entry) for entry in out[cache]] == [type(whole[cache])] * 3


def test_the_guide_to_inference_runs(monkeypatch, tmp_path):
    run_page(INFERENCE, monkeypatch, tmp_path)
