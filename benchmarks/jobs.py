"""Whole jobs"""

import ast
import shutil
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModel, AutoTokenizer

import treecat

from .epochs import epoch, three_tensors
from .timing import Row, drain, medians, race

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def docstrings(number: int) -> list[str]:
    """Real text of mixed lengths, from the standard library."""
    found = []
    for file in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        nodes = ast.walk(ast.parse(file.read_bytes()))
        documented = (n for n in nodes if isinstance(n, (ast.FunctionDef, ast.ClassDef)))
        found += filter(None, map(ast.get_docstring, documented))
    return [found[at] for at in np.random.default_rng(0).permutation(len(found))[:number]]


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(cores)


def _embedding_rows() -> Iterator[Row]:
    texts, peer = docstrings(1000), SentenceTransformer(MODEL, device="cpu")
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    tokenize = partial(tokenizer, truncation=True, max_length=peer.max_seq_length)

    @torch.inference_mode()
    def step(batch: Any) -> Any:
        mask = batch["attention_mask"][..., None]
        return torch.nn.functional.normalize((model(**batch).last_hidden_state * mask).sum(1))

    made = list(treecat.iter_batches(tokenize(texts), max_tokens=1024, pad=tokenizer, to="torch"))

    def ours(**options: Any) -> Any:
        batches = treecat.iter_batches(tokenize(texts), max_tokens=1024, pad=tokenizer, to="torch")
        return treecat.map_batches(step, batches, **options)

    def on_threads() -> Any:
        with _one_torch_thread():
            return ours(concurrency=2)

    def model_alone() -> Any:
        with _one_torch_thread(), ThreadPoolExecutor(2, initializer=torch.get_num_threads) as pool:
            return list(pool.map(step, made))

    def loop() -> Any:
        parts = (texts[at : at + 32] for at in range(0, len(texts), 32))
        return torch.cat([step(tokenize(p, padding=True, return_tensors="pt")) for p in parts])

    np.testing.assert_allclose(ours(), peer.encode(texts), atol=1e-4)
    np.testing.assert_allclose(on_threads(), ours(), atol=1e-4)
    works = [ours, on_threads, partial(peer.encode, texts), loop, model_alone]
    own, threaded, encoded, looped, floor = medians(works, 0, turns=3)
    work = "embed 1,000 texts with MiniLM"
    yield Row(work, "SentenceTransformer.encode", own, encoded, 1.6)
    yield Row(work, "a loop over batches of 32", own, looped, 5)
    work = "the same, with concurrency=2 and one torch thread each"
    yield Row(work, "SentenceTransformer.encode", threaded, encoded, 1.75)
    yield Row(work, "the model alone, on batches made beforehand", threaded, floor)


def _resumable_row() -> Row:
    data = {"x": torch.rand(64 * 200, 128), "id": [f"row {row}" for row in range(64 * 200)]}
    output, runs = torch.rand(64, 384), count()

    def step(batch: Any) -> Any:
        end = time.perf_counter() + 0.01
        while time.perf_counter() < end:
            pass
        return {"id": batch["id"], "embedding": output}

    job = partial(treecat.map_batches, step, data, 64)
    root = Path(tempfile.mkdtemp())
    try:
        work = "a resumable job whose step takes 10 ms"
        peer = {"the same job in memory": job}
        return race(work, lambda: job(directory=root / str(next(runs)), resume=True), peer, 0.95)
    finally:
        shutil.rmtree(root)


def measure() -> Iterator[Row]:
    data = three_tensors()
    loader = {"DataLoader": partial(drain, DataLoader(TensorDataset(*data), 256, shuffle=True))}
    yield race("a shuffled epoch of tensors, batch 256", epoch(data, 256, shuffle=True), loader, 92)
    yield _resumable_row()
    yield from _embedding_rows()
