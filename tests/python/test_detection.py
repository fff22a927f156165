"""COCO's annotations against pycocotools, and their boxes and masks against torchvision's v2."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from images import compare_with_python, load, noise
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from support import assert_same
from torch.utils import data
from torchvision import datasets, transforms
from torchvision.transforms import v2

from headrace import DataLoader
from headrace.datasets import CocoDetection
from headrace.ops import ImagePipeline, ListedBatch, PaddedBatch

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

WIDTH, HEIGHT = 37, 23
TO_FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.4], [0.2])]


def write(folder, annotations, images=1, **changes):
    for number in range(images):
        noise(WIDTH + number, HEIGHT, number).save(folder / f"{number}.jpg")
    document = {
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "width": WIDTH + n, "height": HEIGHT}
            for n in range(images)
        ],
        "categories": [{"id": 3, "name": "car"}],
        "annotations": [
            {"id": 70 + n, "image_id": 0, "category_id": 3, "bbox": [1, 2, 9, 8], **annotation}
            for n, annotation in enumerate(annotations)
        ],
    }
    (folder / "coco.json").write_text(json.dumps({**document, **changes}))
    return folder, folder / "coco.json"


TRIANGLE = {"segmentation": [[1, 2, 10, 2, 5.5, 10]]}


@pytest.mark.parametrize(
    ("split", "steps", "stride"),
    [
        ("train2017", [v2.PILToTensor()], 1),
        (
            "val2017",
            [v2.RandomShortestSize((97, 130), 160), v2.RandomHorizontalFlip(), *TO_FLOATS],
            2,
        ),
        (
            "val2017",
            [v2.RandomVerticalFlip(), v2.Resize((700, 91)), v2.Resize(50), v2.ToImage()],
            5,
        ),
        ("val2017", [v2.Resize(90), v2.RandomZoomOut(), v2.RandomCrop(80), v2.ToImage()], 5),
    ],
)
def test_real_images_boxes_and_masks_equal_torchvisions(real_data, split, steps, stride):
    files = real_data / "coco" / split, real_data / f"coco/annotations/instances_{split}.json"
    ours = CocoDetection(*files, v2.Compose(steps), masks=True)
    theirs = datasets.wrap_dataset_for_transforms_v2(
        datasets.CocoDetection(*files, transforms=v2.Compose(steps)),
        target_keys=["image_id", "boxes", "labels", "masks", "iscrowd"],
    )
    assert len(ours) == len(theirs) == 50
    for key in range(0, 50, stride):
        torch.manual_seed(key)
        image, target = ours[key]
        if not len(target["boxes"]):
            assert not theirs.coco.getAnnIds(target["image_id"])
            continue
        torch.manual_seed(key)
        expected_image, expected = theirs[key]
        torch.testing.assert_close(
            image, expected_image.as_subclass(torch.Tensor), rtol=0, atol=2e-6
        )
        assert target["image_id"] == expected["image_id"]
        assert target["iscrowd"].tolist() == expected["iscrowd"]
        for name in ("boxes", "labels", "masks"):
            assert_same(target[name], expected[name].as_subclass(torch.Tensor))


corners = st.lists(
    st.tuples(*[st.floats(-20, 60).map(lambda x: round(x, 2))] * 2), min_size=3, max_size=9
)


@settings(max_examples=150)
@given(polygons=st.lists(corners, min_size=1, max_size=3))
def test_any_polygon_and_its_run_lengths_have_the_pixels_of_pycocotools(tmp_path, polygons):
    flat = [[value for corner in polygon for value in corner] for polygon in polygons]
    packed = coco_mask.merge(coco_mask.frPyObjects(flat, HEIGHT, WIDTH))
    expected = coco_mask.decode(packed)
    changes = np.flatnonzero(np.diff(expected.flatten("F"), prepend=0, append=2))
    forms = [flat, {**packed, "counts": packed["counts"].decode()}]
    forms.append({**packed, "counts": np.diff(changes, prepend=0).tolist()})
    dataset = CocoDetection(*write(tmp_path, [{"segmentation": f} for f in forms]), masks=True)
    np.testing.assert_array_equal(dataset[0][1]["masks"], [expected] * 3)


@pytest.mark.parametrize("collate_fn", [ListedBatch(), PaddedBatch(), PaddedBatch(32), list])
def test_batches_from_the_threads_equal_those_from_python(tmp_path, collate_fn):
    transform = v2.Compose(
        [v2.RandomShortestSize((30, 41)), v2.RandomHorizontalFlip(), v2.PILToTensor()]
    )
    dataset = CocoDetection(*write(tmp_path, [TRIANGLE] * 2, images=5), transform, masks=True)
    assert compare_with_python(dataset, batch_size=3, collate_fn=collate_fn) == 5


def test_a_padded_batch_has_images_sizes_and_targets(tmp_path):
    dataset = CocoDetection(*write(tmp_path, [TRIANGLE], images=2), v2.PILToTensor())
    ((images, sizes, targets),), _ = load(dataset, batch_size=2, collate_fn=PaddedBatch(8))
    assert images.shape == (2, 3, 24, 40)
    assert sizes.tolist() == [[23, 37], [23, 38]]
    assert_same(images[0, :, :23, :37], dataset[0][0])
    assert images[0].sum() == dataset[0][0].sum()
    assert [target["boxes"].tolist() for target in targets] == [[[1, 2, 10, 10]], []]
    assert dataset.categories == {3: "car"}


def test_torchvisions_mask_rcnn_trains_on_a_listed_batch(tmp_path):
    from torchvision.models import detection

    transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    dataset = CocoDetection(*write(tmp_path, [TRIANGLE], images=2), transform, masks=True)
    ((images, targets),) = DataLoader(dataset, 2, num_workers=1, collate_fn=ListedBatch())
    backbone = torch.nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    anchors = detection.anchor_utils.AnchorGenerator(((8,),), ((1.0,),))
    model = detection.MaskRCNN(backbone, 4, 32, 64, rpn_anchor_generator=anchors)
    assert sum(model(images, targets).values()).isfinite()


def test_a_file_that_only_pillow_reads_gets_the_same_targets(tmp_path):
    transform = v2.Compose([v2.Resize(50), v2.RandomHorizontalFlip(1), v2.PILToTensor()])
    dataset = CocoDetection(*write(tmp_path, [TRIANGLE]), transform, masks=True)
    expected = dataset[0]
    Image.open(tmp_path / "0.jpg").copy().save(tmp_path / "0.jpg", "BMP")
    assert_same(dataset[0], expected)
    assert_same(load(dataset, collate_fn=ListedBatch())[0], [([expected[0]], [expected[1]])])


def test_crowds_can_be_left_out(tmp_path):
    files = write(tmp_path, [{}, {"iscrowd": 1}])
    assert CocoDetection(*files)[0][1]["iscrowd"].tolist() == [0, 1]
    assert CocoDetection(*files, crowds=False)[0][1]["iscrowd"].tolist() == [0]


def test_sanitising_keeps_the_fields_together(tmp_path):
    files = write(tmp_path, [{"bbox": [0, 0, 1, 1]}, {"iscrowd": 1}, {}])
    _, target = CocoDetection(*files, v2.SanitizeBoundingBoxes(5))[0]
    assert (target["labels"].tolist(), target["iscrowd"].tolist()) == ([3, 3], [1, 0])


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"bbox": [1, 2, 3]}, "'bbox' is"),
        ({"bbox": [1, 2, float("nan"), 4]}, "'bbox' is"),
        ({"bbox": [1, 2, -3, 4]}, "negative size"),
        ({"image_id": 9}, "no image 9"),
        ({"category_id": 4}, "no category 4"),
        ({"category_id": 3.5}, "whole number"),
        ({"segmentation": []}, "masks=False needs none"),
        ({"segmentation": [[1, 2, 3]]}, "x and y of each corner"),
        ({"segmentation": [[1, 2, 3, 1e30, 5, 6]]}, "x and y of each corner"),
        ({"segmentation": {"size": [1, 1], "counts": [1]}}, "has the size"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": [5]}}, "do not add up"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": "5"}}, "do not add up"),
    ],
)
def test_a_bad_annotation_is_named(tmp_path, annotation, message):
    files = write(tmp_path, [TRIANGLE, {**TRIANGLE, **annotation}])
    with pytest.raises(ValueError, match=f"(coco.json|0.jpg).*annotation 71.*{message}"):
        CocoDetection(*files, masks=True)[0]


def test_an_image_of_another_size_than_its_annotations_is_named(tmp_path):
    dataset = CocoDetection(*write(tmp_path, [TRIANGLE]), v2.PILToTensor())
    exif = Image.Exif()
    exif[0x0112] = 6
    noise(HEIGHT, WIDTH).save(tmp_path / "0.jpg", exif=exif)
    with pytest.raises(ValueError, match=r"(?s)0.jpg has 23 x 37 pixels.*EXIF"):
        load(dataset, collate_fn=ListedBatch())
    dataset.transform = ImagePipeline(dataset.transform, exif=True)
    assert dataset[0][0].shape == (3, HEIGHT, WIDTH)


def test_mistakes_are_explained(tmp_path):
    folder, file = write(tmp_path, [])
    with pytest.raises(ValueError, match=r"knows no boxes; use transforms.v2"):
        CocoDetection(folder, file, transforms.Resize(8))
    with pytest.raises(FileNotFoundError, match="is the root right"):
        CocoDetection(folder / "elsewhere", file)
    file.write_text(file.read_text()[:-9])
    with pytest.raises(ValueError, match=r"coco.json is not valid JSON"):
        CocoDetection(folder, file)


def test_it_is_an_ordinary_dataset(tmp_path):
    dataset = CocoDetection(*write(tmp_path, [TRIANGLE], images=3), v2.PILToTensor(), masks=True)
    theirs = data.DataLoader(dataset, 2, num_workers=1, collate_fn=PaddedBatch())
    assert_same(list(theirs), load(dataset, batch_size=2, collate_fn=PaddedBatch())[0])


boxes = st.tuples(
    *[st.sampled_from([-1, 0, 0.4, 1, 1.5, 3, 20, 23, 37])] * 2,
    *[st.sampled_from([0, 0.5, 1, 2.5, 17])] * 2,
)
sanitizers = st.builds(v2.SanitizeBoundingBoxes, st.sampled_from([1, 2.5]), st.sampled_from([1, 9]))
moves = st.sampled_from(
    [v2.RandomHorizontalFlip(), v2.RandomShortestSize((9, 50)), v2.Resize((11, 70))]
)


@settings(max_examples=100)
@given(
    boxes=st.lists(boxes, min_size=1, max_size=8),
    steps=st.lists(sanitizers | moves, max_size=4),
    last=st.lists(sanitizers, max_size=1),
)
def test_boxes_are_dropped_in_c_as_by_torchvision(tmp_path, boxes, steps, last):
    annotations = [
        {"bbox": box, "iscrowd": n % 2, "segmentation": [[n, 2, 20, 2, 5.5, 10 + n]]}
        for n, box in enumerate(boxes)
    ]
    files, steps = write(tmp_path, annotations), [*steps, *TO_FLOATS, *last]
    ours = CocoDetection(*files, v2.Compose(steps), masks=True)
    theirs = CocoDetection(*files, v2.Compose([v2.Identity(), *steps]), masks=True)
    assert ours._work().complete.value
    assert len(theirs._work().names) == 1
    targets = []
    for dataset in (ours, theirs):
        torch.manual_seed(len(boxes))
        targets.append(dataset[0][1])
    assert_same(*targets)


def test_ids_may_be_texts_as_for_pycocotools(tmp_path):
    ids = ["frame-b", "frame-é", "frame-a"]
    images = [{"id": key, "file_name": "0.jpg", "width": WIDTH, "height": HEIGHT} for key in ids]
    annotations = [
        {
            "id": f"box-{n}",
            "image_id": ids[n % 2],
            "category_id": "ab"[n // 2],
            "bbox": [n, 1, 2, 3],
        }
        for n in range(4)
    ]
    categories = [{"id": "b", "name": "bus"}, {"id": "a", "name": "ant"}]
    files = write(tmp_path, annotations, categories=categories)
    files[1].write_text(json.dumps({**json.loads(files[1].read_text()), "images": images}))
    dataset, theirs = CocoDetection(*files, v2.PILToTensor()), COCO(files[1])
    assert [target["image_id"] for _, target in dataset] == sorted(theirs.imgs)
    for _, target in dataset:
        assert [
            (box[0], dataset.categories[label])
            for box, label in zip(target["boxes"].tolist(), target["labels"].tolist(), strict=True)
        ] == [
            (one["bbox"][0], theirs.cats[one["category_id"]]["name"])
            for one in theirs.imgToAnns[target["image_id"]]
        ]
    assert compare_with_python(dataset, batch_size=3, collate_fn=ListedBatch()) == 3
