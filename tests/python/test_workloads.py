"""The benchmark's workloads. Its torch datasets must do the same work as their native rivals."""

import pytest
import torch

from headrace._bench.workloads import detection, speech, volumes


def first_samples(workload, given, scratch):
    for dataset in workload.datasets(given, scratch):
        torch.manual_seed(1)
        yield dataset[1]


def test_detection(real_data, tmp_path):
    annotations = real_data / "coco/annotations/instances_train2017.json"
    theirs, ours = first_samples(detection, annotations, tmp_path)
    assert (ours[0] - theirs[0]).abs().max() < 2 / 255 / 0.224
    assert all(torch.equal(ours[1][name], theirs[1][name]) for name in ("boxes", "masks", "labels"))


def test_speech(tmp_path):
    theirs, ours = first_samples(speech, None, tmp_path)
    torch.testing.assert_close(ours[0], theirs[0], rtol=0, atol=0.01)


@pytest.mark.parametrize("real", [False, True])
def test_volumes(real_data, tmp_path, monkeypatch, real):
    monkeypatch.setattr(volumes, "_VOLUMES", 1)
    masks = real_data / "kits19/case_00061" if real else None
    theirs, ours = first_samples(volumes, masks, tmp_path)
    assert [(part.shape, part.dtype) for part in ours] == [(p.shape, p.dtype) for p in theirs[:2]]
