import pytest
import torch
from torchvision import tv_tensors

import treecat

from .backends import every_way, refusal


def boxes(count, size=(8, 8)):
    return tv_tensors.BoundingBoxes(torch.ones(count, 4), format="XYXY", canvas_size=size)


@every_way
def test_tv_tensors_keep_their_class_and_metadata(cat, tmp_path):
    results = [
        cat([boxes(1), boxes(2)]),
        cat([boxes(1)], directory=tmp_path),
        treecat.load(tmp_path),
    ]
    results += [
        treecat.take(boxes(3), [2]),
        treecat.take(boxes(3), slice(1)),
        treecat.to_device(boxes(1), "meta"),
    ]
    for result in (*results, *treecat.iter_batches(boxes(9), 2, shuffle=True)):
        assert (type(result), result.canvas_size) == (tv_tensors.BoundingBoxes, (8, 8))
    assert "'canvas_size'" in str(refusal(cat, [boxes(1), boxes(1, (9, 9))]))


@pytest.mark.parametrize("width", [4, 5])
def test_images_are_collated_beside_ragged_boxes(width):
    samples = [(tv_tensors.Image(torch.ones(3, 4, w)), boxes(w)) for w in (4, width)]
    images, found = treecat.collate(samples, pad=0, whole=[1])
    assert (type(images), images.shape) == (tv_tensors.Image, (2, 3, 4, width))
    assert [(len(each), each.canvas_size) for each in found] == [(4, (8, 8)), (width, (8, 8))]
