"""Jobs in production"""

import http.client
import socket
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from multiprocessing import Process
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.models import ResNet18_Weights, resnet18

import treecat

from .timing import Row, medians

THREADS = 16


def _image_row(root: Path) -> Row:
    chance, runs = np.random.default_rng(0), count()
    (root / "photos" / "all").mkdir(parents=True)
    for number in range(512):
        image = Image.fromarray(chance.integers(256, size=(38, 50, 3), dtype=np.uint8))
        image.resize((500, 375)).save(root / "photos" / "all" / f"{number}.jpg")
    photos = ImageFolder(root / "photos", ResNet18_Weights.DEFAULT.transforms())
    loader, model = DataLoader(photos, 32, num_workers=2), resnet18().eval()
    step = torch.inference_mode(lambda batch: model(batch[0]))

    def ours() -> Any:
        return treecat.map_batches(step, loader, directory=root / str(next(runs)))

    own, looped = medians([ours, lambda: torch.cat([*map(step, loader)])], 0, turns=5)
    work = "ResNet-18 on 512 JPEG files, in a directory"
    return Row(work, "a loop over the same DataLoader", own, looped, 0.95)


class _Answers(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        time.sleep(0.3 if int(self.path[1:]) % 50 == 7 else 0.02)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.path.encode() * 50)

    def log_message(self, *arguments: Any) -> None:
        pass


def _serve(listening: Any) -> None:
    server = ThreadingHTTPServer(listening.getsockname(), _Answers, bind_and_activate=False)
    server.socket = listening
    server.serve_forever()


def _server_rows(root: Path) -> Iterator[Row]:
    listening = socket.create_server(("127.0.0.1", 0), backlog=128)
    server, rows, runs = Process(target=_serve, args=[listening]), [*range(2000)], count()

    def ask(row: int) -> str:
        with closing(http.client.HTTPConnection(*listening.getsockname())) as connection:
            connection.request("GET", f"/{row}")
            return connection.getresponse().read().decode()

    def by_hand() -> list[str]:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(ask, rows))

    job = partial(treecat.map_batches, lambda b: [*map(ask, b)], rows, 1, concurrency=THREADS)
    server.start()
    try:
        assert job() == by_hand()
        works = [job, lambda: job(directory=root / f"asked {next(runs)}"), by_hand]
        in_memory, stored, theirs = medians(works, 0, turns=5)
    finally:
        server.kill()
        listening.close()
    work = f"2,000 requests to a server, with concurrency={THREADS}"
    yield Row(work, "a thread pool by hand", in_memory, theirs, 0.9)
    yield Row("the same, in a directory", "a thread pool by hand", stored, theirs, 0.9)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as root:
        yield from _server_rows(Path(root))
        yield _image_row(Path(root))
