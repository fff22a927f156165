"""Tests of the way to the GPU. On a machine that has one, `headrace prove` runs them.

They are part of the wheel, and need no test framework. Without a GPU, the project's own tests run
them against a stand-in for the CUDA runtime.
"""

import collections
import dataclasses
import importlib.util
import itertools
import os
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torch.utils import _pytree, data

from headrace import DataLoader, connect, datasets, ops
from headrace._runtime import device as devices

Pair = collections.namedtuple("Pair", ["first", "second"])


@dataclasses.dataclass
class Record:
    values: torch.Tensor
    note: str


class TwoViews(data.Dataset[Any]):
    """Its floats reach the trainer as bytes. The samples take the means in turn."""

    def __init__(self, means: list[float]) -> None:
        self.means = means

    def __len__(self) -> int:
        return 14

    def __getitem__(self, key: int) -> Any:
        from torchvision import transforms as tv

        ending = tv.Compose(
            [tv.ToTensor(), tv.Normalize([self.means[key % len(self.means)]], [0.3])]
        )
        pixels = torch.randint(256, (2, 80, 90, 3), dtype=torch.uint8).numpy()
        return ending(Image.fromarray(pixels[0])), ending(Image.fromarray(pixels[1])), key


class Nested(data.Dataset[Any]):
    def __len__(self) -> int:
        return 60

    def __getitem__(self, key: int) -> Any:
        large = torch.arange(20_000, dtype=torch.int32) + 7 * key
        return {"large": large, "inner": [large.flip(0).half(), key, f"name {key}"]}


class Large(data.Dataset[Any]):
    """A batch's copy takes long enough for a missing wait to show."""

    def __len__(self) -> int:
        return 640

    def __getitem__(self, key: int) -> Any:
        return torch.full((1 << 19,), key, dtype=torch.int32), key


class GpuNoise(data.Dataset[Any]):
    def __len__(self) -> int:
        return 12

    def __getitem__(self, key: int) -> Any:
        return torch.rand((), device="cuda")


def ragged(samples: list[Any]) -> Any:
    """Of another size each time, and not contiguous."""
    first = samples[0]["inner"][1]
    return torch.stack([sample["large"] for sample in samples])[:, : 9000 + 180 * first].t(), first


def in_objects(samples: list[Any]) -> Any:
    values = torch.stack([sample["large"] for sample in samples])
    return Pair(Record(values, "note"), collections.OrderedDict(values=values + 1))


class Encoding(collections.UserDict[str, Any]):
    """As the BatchEncoding of transformers."""

    def to(self, device: Any) -> "Encoding":
        self.data = {name: part.to(device=device) for name, part in self.items()}
        return self


class Labelled(torch.Tensor):
    label: str


def six_ways(samples: list[Any]) -> Any:
    """None of them can be collated into the ring."""
    values = torch.stack([sample["large"] for sample in samples])
    labelled = (values - 1).as_subclass(Labelled)
    labelled.label = "kept"
    return Encoding({str(number): values + number for number in range(5)}), labelled


def served() -> Any:
    return data.DataLoader(Nested(), 4)


def leaves(batch: Any) -> list[Any]:
    found = _pytree.tree_leaves(batch)
    return [
        part
        for leaf in found
        for part in (vars(leaf).values() if isinstance(leaf, Record) else [leaf])
    ]


def finds_gpu() -> bool:
    return torch.cuda.is_available()


class OnGpu(unittest.TestCase):
    """A stand-in whose copies end at once can take the GPU's place."""

    def setUp(self) -> None:
        self.device_type = devices.choose(torch.device("cuda")).type

    def keep_gpu_busy(self, seconds: float = 0.01) -> Callable[[], bool] | None:
        """So that queued copies happen long after the host has gone on. The result tells whether
        that work has ended."""
        if not finds_gpu():
            return None
        torch.cuda._sleep(int(2e9 * seconds))
        (event := torch.cuda.Event()).record()
        return event.query

    def finish_gpu_work(self) -> None:
        if finds_gpu():
            torch.cuda.synchronize()

    def is_pinned(self, tensor: torch.Tensor) -> bool:
        if not finds_gpu():
            self.skipTest("it needs torch's pinned allocator")
        return tensor.is_pinned()

    def assert_batches_equal(self, ours: list[Any], expected: list[Any]) -> None:
        self.finish_gpu_work()
        assert _pytree.tree_structure(ours) == _pytree.tree_structure(expected)
        for found, wanted in zip(leaves(ours), leaves(expected), strict=True):
            if isinstance(wanted, torch.Tensor):
                assert found.device.type == self.device_type
                torch.testing.assert_close(found.cpu(), wanted, rtol=0, atol=0)
            else:
                assert found == wanted

    def compare(self, dataset: Any, **options: Any) -> list[Any]:
        options = {"batch_size": 4, "num_workers": 2, **options}
        torch.manual_seed(0)
        expected = list(DataLoader(dataset, **{**options, "pin_memory": False}))
        torch.manual_seed(0)
        ours = []
        for batch in DataLoader(dataset, device="cuda", **options):
            ours.append(batch)
            self.keep_gpu_busy()
        self.assert_batches_equal(ours, expected)
        return ours

    def test_batches_arrive_whole_while_the_gpu_lags(self) -> None:
        ways: list[dict[str, Any]] = [
            {},
            {"num_workers": 0},
            {"order": "torch", "pin_memory": True},
        ]
        for options, collate_fn in itertools.product(ways, (None, ragged, in_objects)):
            with self.subTest(collate_fn=collate_fn, **options):
                self.compare(Nested(), collate_fn=collate_fn, **options)

    def test_epochs_that_are_left_early_leave_nothing_behind(self) -> None:
        loader = DataLoader(Nested(), 4, num_workers=2, persistent_workers=True, device="cuda")
        expected = list(data.DataLoader(Nested(), 4))
        for count in (1, 15, 6, 15):
            self.keep_gpu_busy()
            self.assert_batches_equal(list(itertools.islice(loader, count)), expected[:count])

    @unittest.skipUnless(importlib.util.find_spec("torchvision"), "it needs torchvision")
    def test_images_are_normalised_to_the_same_bits(self) -> None:
        from torchvision import transforms as tv

        floats = [tv.ToTensor(), tv.Normalize([0.4, 0.5, 0.6], [0.229, 0.224, 0.3])]
        erased = [*floats, tv.RandomErasing(0.7, value=[1, 2, 3])]
        crop = [tv.RandomResizedCrop(96), tv.RandomHorizontalFlip()]
        ways: list[tuple[list[Any], dict[str, Any]]] = [
            ([*crop, *floats], {}),
            ([*crop, *erased, tv.ConvertImageDtype(torch.float16)], {"channels_last": True}),
            ([*crop, tv.Grayscale(), tv.ToTensor(), tv.Normalize([0.3], [0.7])], {}),
            ([*crop, tv.PILToTensor()], {}),
            (erased, {"collate_fn": ops.PaddedBatch(32)}),
            (erased, {"collate_fn": ops.ListedBatch()}),
        ]
        with tempfile.TemporaryDirectory() as folder:
            for number in range(14):
                pixels = torch.randint(256, (150 + number, 190 - 5 * number, 3), dtype=torch.uint8)
                Image.fromarray(pixels.numpy()).save(
                    f"{folder}/{number}.{'png' if number else 'bmp'}"
                )
            for steps, options in ways:
                with self.subTest(steps=steps, **options):
                    images = self.compare(datasets.Folder(folder, tv.Compose(steps)), **options)[1][
                        0
                    ]
                    if "channels_last" in options:
                        assert images.is_contiguous(memory_format=torch.channels_last)

    @unittest.skipUnless(importlib.util.find_spec("torchvision"), "it needs torchvision")
    def test_a_datasets_own_images_keep_their_bits(self) -> None:
        for means in ([0.4], [0.4, 0.5]):
            with self.subTest(means=means):
                self.compare(TwoViews(means))

    def test_pinned_batches_may_be_dropped_while_their_copies_are_queued(self) -> None:
        ours = []
        for batch in DataLoader(Nested(), 4, num_workers=2, pin_memory=True):
            assert self.is_pinned(batch["large"])
            assert self.is_pinned(batch["inner"][1])
            self.keep_gpu_busy()
            ours.append(batch["large"].to(self.device_type, non_blocking=True))
        self.assert_batches_equal(ours, [batch["large"] for batch in data.DataLoader(Nested(), 4)])

    def test_objects_and_subclasses_arrive_without_a_wait_for_the_gpu(self) -> None:
        loader = DataLoader(Nested(), 4, num_workers=2, collate_fn=six_ways, device="cuda")
        batches = iter(loader)
        found = [next(batches) for _ in range(3)]  # the allocators have their memory now
        self.finish_gpu_work()
        has_ended = self.keep_gpu_busy(1)
        found.append(next(batches))
        assert has_ended is None or not has_ended()
        expected = itertools.islice(data.DataLoader(Nested(), 4, collate_fn=six_ways), 4)
        for (encoding, labelled), (parts, values) in zip(found, expected, strict=True):
            assert (type(encoding), type(labelled), labelled.label) == (Encoding, Labelled, "kept")
            self.assert_batches_equal([*encoding.values(), labelled], [*parts.values(), values])

    def test_a_host_that_is_held_by_a_busy_gpu_does_not_blame_the_loader(self) -> None:
        loader = DataLoader(Nested(), 4, num_workers=2, collate_fn=six_ways, device="cuda")
        for _ in loader:
            self.keep_gpu_busy(0.2)
        self.finish_gpu_work()
        waited = loader.stats().gpu_wait_seconds
        assert waited is not None
        assert waited < 0.2 + loader.stats().waits["epoch starts"]
        assert "of the time on the GPU" in loader.report()

    def test_batches_come_from_the_daemon(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            url, target = f"ipc://{folder}/socket", "headrace._gpu_tests:served"
            command = [sys.executable, "-m", "headrace", "serve", target, "--listen", url]
            with subprocess.Popen([*command, "--workers", "2"]) as daemon:
                try:
                    with connect(url, device="cuda") as job:
                        batches = [(batch, self.keep_gpu_busy())[0] for batch in job]
                finally:
                    daemon.terminate()
        self.assert_batches_equal(batches, list(served()))


_LAST_RANK = """
import torch
from headrace import DataLoader
from headrace._gpu_tests import Nested
loader = DataLoader(Nested(), 4, num_workers=2, device="cuda")
print({batch["large"].device.index for _ in range(2) for batch in loader})
del loader
print([gpu for gpu in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(gpu)])
"""


@unittest.skipUnless(finds_gpu(), "the stand-in runs no kernels")
class OnlyOnRealGpu(unittest.TestCase):
    def test_a_rank_keeps_to_its_own_gpu(self) -> None:
        last = torch.cuda.device_count() - 1
        environment = {**os.environ, "LOCAL_RANK": str(last)}
        said = subprocess.check_output([sys.executable, "-c", _LAST_RANK], env=environment)
        assert said.decode().split() == [f"{{{last}}}", f"[{last}]"]

    def test_large_batches_arrive_whole_whether_the_gpu_or_the_copy_is_late(self) -> None:
        ways: list[dict[str, Any]] = [{"device": "cuda"}, {"pin_memory": True}]
        for options, cycles in itertools.product(ways, (0, 10_000_000)):
            wrong = []
            for rows, keys in DataLoader(Large(), 16, True, num_workers=3, **options):
                torch.cuda._sleep(cycles)
                keys = keys.cuda(non_blocking=True)[:, None]
                wrong.append((rows.cuda(non_blocking=True) != keys).sum())
            assert list(map(int, wrong)) == [0] * 40, (options, cycles)

    def test_without_workers_the_gpus_generator_is_used_as_under_torch(self) -> None:
        found = []
        for kind in (data.DataLoader, DataLoader):
            torch.manual_seed(0)
            found.append([*kind(GpuNoise(), 4, shuffle=True), torch.rand(4, device="cuda")])
        torch.testing.assert_close(found[0], found[1], rtol=0, atol=0)

    def test_a_spawned_workers_draws_on_the_gpu_depend_only_on_the_sample(self) -> None:
        found = []
        for workers in (1, 2):
            torch.manual_seed(0)
            loader = DataLoader(GpuNoise(), 4, num_workers=workers, multiprocessing_context="spawn")
            found.append(torch.cat(list(loader)))
        assert found[0].is_cuda
        assert torch.equal(found[0], found[1])
        assert len(found[0].unique()) == 12

    def test_a_graph_is_captured_while_the_loader_works(self) -> None:
        expected = [int(batch["large"].sum()) for batch in data.DataLoader(Nested(), 4)]
        given = torch.zeros(4, 20_000, dtype=torch.int32, device="cuda")
        graph, sums = torch.cuda.CUDAGraph(), []
        given.sum()
        batches = iter(DataLoader(Nested(), 4, num_workers=2, device="cuda"))
        with torch.cuda.graph(graph):
            total = given.sum()
            time.sleep(1)  # the loader's threads make their first buffers and copies meanwhile
        for batch in batches:
            given.copy_(batch["large"])
            graph.replay()
            sums.append(int(total))
        assert sums == expected

    def test_batches_may_be_used_and_dropped_at_once_on_any_stream_of_any_gpu(self) -> None:
        expected = [int(batch["large"].sum()) for batch in data.DataLoader(Nested(), 4)]
        for index in range(torch.cuda.device_count()):
            sums = []
            with torch.cuda.stream(torch.cuda.Stream(index)):
                for batch in DataLoader(Nested(), 4, num_workers=2, device=f"cuda:{index}"):
                    assert batch["large"].device == torch.device("cuda", index)
                    torch.cuda._sleep(20_000_000)
                    sums.append(batch["large"].sum())
                assert list(map(int, sums)) == expected
            assert torch.cuda.current_device() == 0


if __name__ == "__main__":
    try:
        devices.choose(torch.device("cuda"))
    except RuntimeError as error:
        sys.exit(f"These tests need a GPU: {error}")
    unittest.main()
