"""Trains a small network on scikit-learn's digits, and evaluates it, through treecat."""

import statistics
import time

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

import treecat

torch.manual_seed(0)
images, labels = load_digits(return_X_y=True)
data = {
    "x": torch.tensor(images / 16, dtype=torch.float32),
    "y": torch.tensor(labels),
    "name": [f"digit {row}" for row in range(len(labels))],
}
rows = torch.randperm(treecat.num_rows(data))
train, test = treecat.take(data, rows[:1400]), treecat.take(data, rows[1400:])

model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def learn(batches):
    for x, y in batches:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()


@torch.no_grad()
def evaluate(batch):
    logits = model(batch["x"])
    return {
        "logits": logits,  # a tensor
        "right": (logits.argmax(1) == batch["y"]).numpy(),  # a NumPy array
        "name": batch["name"],  # a list
        "loss": F.cross_entropy(logits, batch["y"], reduction="none"),  # one for each row
    }


batches = treecat.iter_batches((train["x"], train["y"]), 32, shuffle=True)
for _ in range(20):
    learn(batches)
result = treecat.map_batches(evaluate, test, 128)

print(treecat.describe(result))
print(f"\naccuracy: {result['right'].mean():.1%} on {len(result['name'])} unseen digits")
print(f"mean loss: {result['loss'].mean():.3f}")
print("first mistakes:", ", ".join(treecat.take(result["name"], ~result["right"])[:3]))


def milliseconds(work, batches):
    start = time.perf_counter()
    work(batches)
    return (time.perf_counter() - start) * 1000


loader = DataLoader(TensorDataset(train["x"], train["y"]), 32, shuffle=True)
print(f"\n{'one epoch':<16}{'treecat':>10}{'DataLoader':>13}")
for title, work in (("batches alone", list), ("with training", learn)):
    turns = [(milliseconds(work, batches), milliseconds(work, loader)) for _ in range(15)]
    ours, theirs = map(statistics.median, zip(*turns))
    print(f"{title:<16}{ours:>7.2f} ms{theirs:>10.2f} ms   {theirs / ours:.1f}×")
