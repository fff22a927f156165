"""The ImageNet recipe in DALI on the CPU, as a program for an interpreter that may lack torch.

It reads its settings from the first line of input. For each further line it prints the next
batch's keys, or none at an epoch's end. Between epochs it does no work."""

import json
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np


def _serve(
    paths: list[str], batch_size: int, workers: int, side: int, mean: Any, deviation: Any
) -> None:
    from nvidia.dali import Pipeline, fn, types

    def batches() -> Iterator[tuple[Any, Any]]:
        order = random.sample(range(len(paths)), len(paths))
        for start in range(0, len(order), batch_size):
            keys = order[start : start + batch_size]
            yield [np.fromfile(paths[key], np.uint8) for key in keys], np.array(keys)

    with Pipeline(batch_size, workers, device_id=None) as pipeline:
        files, keys = fn.external_source(batches, num_outputs=2, cycle="raise")
        crops = fn.decoders.image_random_crop(
            files, output_type=types.RGB, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3]
        )
        images = fn.crop_mirror_normalize(
            fn.resize(crops, size=[side, side], interp_type=types.INTERP_LINEAR, antialias=True),
            mirror=fn.random.coin_flip(),
            mean=[255 * value for value in mean],
            std=[255 * value for value in deviation],
            output_layout="CHW",
        )
        pipeline.set_outputs(images, keys)
    pipeline.build()
    print("[]", flush=True)
    for _ in sys.stdin:
        try:
            delivered = pipeline.run()[1].as_array().tolist()
        except StopIteration:
            delivered = []
            pipeline.reset()
        print(json.dumps(delivered), flush=True)


if __name__ == "__main__":
    _serve(*json.loads(sys.stdin.readline()))
