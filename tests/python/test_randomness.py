"""Generators that worker_init_fn seeds, or that a dataset owns."""

import collections
import functools
import itertools
import multiprocessing.reduction
import os
import pickle
import random
import socket
import time
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from support import Computed, Gate, draw_randomness, import_monai
from torch.utils import data
from torchvision import datasets, transforms

import headrace
from headrace import DataLoader
from headrace._base import seeding

FORMATS = Path(__file__).with_name("formats")


class Uneven(Computed):
    def __getitem__(self, key):
        time.sleep(os.urandom(1)[0] / 100_000)
        return key, self.make(key)


def drawn(make, **options):
    torch.manual_seed(0)
    options = {"num_workers": 2, "collate_fn": list, **options}
    loader = DataLoader(Uneven(24, make), 4, True, **options)
    return dict(itertools.chain(*loader)), loader.plan().order


class Slotted:
    __slots__ = ("generator",)

    def __init__(self):
        self.generator = random.Random(0)

    def __call__(self, _):
        return self.generator.random()


def in_a_closure():
    generator = np.random.Generator(np.random.Philox(0))
    return lambda _: generator.random()


def in_a_class():
    class Transform:
        generator = np.random.RandomState(0)

        def draw(self):
            return self.generator.rand()

        def __call__(self, _):
            return self.draw()

    return Transform()


def in_a_module():
    space = {"GENERATOR": random.Random(0), "__name__": "users"}
    exec("def make(_): return GENERATOR.random()", space)
    return space["make"]


def in_a_long_compose():
    return transforms.Compose([*(transforms.Lambda(abs) for _ in range(50)), Slotted()])


def in_many_parts():
    parts = data.ConcatDataset([Computed(1, Slotted()) for _ in range(64)])
    return lambda key: parts[key + 40]


def in_a_layer():
    class Layer(torch.nn.Module):
        def forward(self, _):
            return torch.rand((), generator=self.generator).item()

    layer = Layer()
    layer.generator = torch.Generator().manual_seed(0)
    return torch.nn.Sequential(layer)


def in_a_bound_method():
    return functools.partial(lambda draw, _: draw(), np.random.default_rng(0).random)


def in_monai():
    medical = import_monai().transforms
    steps = [medical.RandFlip(0.5), medical.OneOf([medical.RandGaussianNoise(1.0)])]
    compose = medical.Compose(steps).set_random_state(0)
    return lambda _: float(compose(torch.ones(1, 2, 2)).sum())


def in_monais_pairs():
    """It seeds the transforms of an image and its mask anew for each sample."""
    in_monai()
    import monai

    noise = [monai.transforms.RandGaussianNoise(1.0) for _ in range(2)]
    pairs = monai.data.ArrayDataset(torch.ones(24, 1, 2), noise[0], torch.ones(24, 1, 2), noise[1])
    pairs.set_random_state(0)
    return lambda key: float(pairs[key][0].sum())


def in_albumentations():
    import albumentations

    steps = [albumentations.HorizontalFlip(), albumentations.GaussNoise(p=1.0)]
    compose = albumentations.Compose(steps, seed=0)
    return lambda _: float(compose(image=np.full((4, 4, 3), 0.5, np.float32))["image"].sum())


PLACES = [Slotted, in_a_closure, in_a_class, in_a_module, in_a_long_compose, in_a_layer]
PLACES += [in_many_parts, in_a_bound_method, in_monai, in_monais_pairs, in_albumentations]


@pytest.mark.parametrize("place", PLACES)
def test_an_owned_generator_is_seeded_for_each_sample(place, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    first, order = drawn(place())
    assert order == "samples"
    assert drawn(place(), num_workers=3) == (first, order)
    assert len(set(first.values())) == 24


def test_generators_in_the_same_state_stay_in_step(start_method):
    image, mask = random.Random(5), random.Random(5)
    found, _ = drawn(lambda _: (image.random(), mask.random()))
    assert len({first for first, second in found.values() if first == second}) == 24


class Late:
    generator = None

    def __call__(self, _):
        if self.generator is None:
            self.generator = np.random.default_rng(data.get_worker_info().seed)
        return self.generator.random()


def new_generator():
    generator = torch.Generator()
    generator.manual_seed(data.get_worker_info().seed)
    return generator


class LateByHelper(types.SimpleNamespace):
    def __call__(self, _):
        if not vars(self):
            made = new_generator()
            self.generator = made
        return torch.rand((), generator=self.generator).item()


class Cached:
    @functools.cached_property
    def generator(self):
        return random.Random(data.get_worker_info().id)

    def __call__(self, _):
        return self.generator.random()


class SeedsOnce:
    is_seeded = False

    def __call__(self, _):
        if not self.is_seeded:
            np.random.seed(data.get_worker_info().id)
            self.is_seeded = True
        return np.random.rand()


class SeedsEachWorker:
    def __init__(self):
        self.worker, self.generator = None, random.Random(0)

    def reseed(self, seed):
        self.generator = random.Random(seed)

    def __call__(self, _):
        if self.worker is None:
            self.worker = data.get_worker_info()
            self.reseed(self.worker.seed)
        return self.generator.random()


class SeedsFirst:
    is_first = True

    def __call__(self, _):
        if self.is_first:
            random.seed(data.get_worker_info().id)
        self.is_first = False
        return random.random()


def in_a_default_dict():
    generators = collections.defaultdict(lambda: np.random.default_rng(np.random.randint(99)))
    return lambda _: generators["one"].random() > 2  # only the generator's state shows it


def by_the_workers_seed():
    return lambda key: np.random.default_rng(data.get_worker_info().seed + key).random()


def from_an_iterator():
    numbers = itertools.cycle(range(5))
    return lambda _: next(numbers)


def of_another_kind():
    generator = np.random.RandomState(np.random.PCG64(0))
    return lambda _: generator.rand()


@pytest.mark.parametrize(
    "place",
    [
        Late,
        LateByHelper,
        Cached,
        SeedsOnce,
        SeedsEachWorker,
        SeedsFirst,
        in_a_default_dict,
        by_the_workers_seed,
        from_an_iterator,
        of_another_kind,
    ],
)
def test_what_cannot_be_seeded_takes_torchs_order(place):
    torch.manual_seed(0)
    expected = data.DataLoader(Uneven(24, place()), 4, True, num_workers=2, collate_fn=list)
    assert (dict(itertools.chain(*expected)), "torch") == drawn(place())
    assert drawn(place(), order="strict")[1] == "strict"


class Local:
    def __call__(self, key):
        self.generator = np.random.default_rng(key)
        self.last = self.generator.random()
        self.other = random.Random(key).choice([1, 2])
        return self.last


def test_a_log_warns_that_it_cannot_repeat_such_a_dataset(tmp_path):
    with pytest.warns(UserWarning, match="record= rules out torch's order"):
        assert drawn(Late(), record=tmp_path / "log")[1] == "samples"


def test_a_generator_that_ends_with_its_sample_is_no_obstacle():
    assert drawn(Local()) == ({k: np.random.default_rng(k).random() for k in range(24)}, "samples")
    assert drawn(lambda _: np.random.default_rng().random())[1] == "samples"


@pytest.mark.parametrize(("seed", "order"), [(None, "samples"), (1, "torch")])
def test_the_masking_collator_of_transformers(seed, order):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "mask": 1}, "a"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, mask_token="mask", pad_token="a"
    )
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, seed=seed)
    assert DataLoader([[0] * 9], 1, True, num_workers=1, collate_fn=collator).plan().order == order


def test_samples_still_move_with_a_worker_init_fn(tmp_path, start_method):
    gate = Gate(tmp_path)

    def make(key):
        if key == 0:
            gate.pass_through()
        return key

    options = {"num_workers": 2, "order": "samples", "worker_init_fn": np.random.seed}
    batches = iter(DataLoader(Computed(16, make), 4, **options))
    assert 0 not in next(batches)
    gate.open()
    assert len(list(batches)) == 3


def test_iter_does_not_wait_for_worker_init_fn(tmp_path):
    gate = Gate(tmp_path)
    batches = iter(
        DataLoader(range(4), 2, num_workers=2, worker_init_fn=lambda _: gate.pass_through())
    )
    gate.open()
    assert len(list(batches)) == 2


def test_a_worker_init_fn_changes_only_the_generators_that_it_seeds():
    def run(initialise):
        torch.manual_seed(0)
        loader = DataLoader(
            Computed(8, draw_randomness), 8, num_workers=1, worker_init_fn=initialise
        )
        return next(iter(loader))

    plain, seeded = run(None), run(np.random.seed)
    assert [torch.equal(*pair) for pair in zip(plain, seeded, strict=True)] == [1, 1, 0, 1]


def test_native_steps_follow_worker_init_fn(root):
    steps = transforms.Compose([transforms.RandomResizedCrop(8), transforms.PILToTensor()])

    def run(seed, rank, native=True):
        torch.manual_seed(seed)
        options = {
            "native": native,
            "worker_init_fn": lambda worker: torch.manual_seed(rank + worker),
        }
        return next(
            iter(DataLoader(datasets.ImageFolder(root, steps), 6, num_workers=2, **options))
        )[0]

    assert torch.equal(run(0, 0), run(1, 0))
    assert torch.equal(run(0, 0), run(0, 0, native=False))
    assert not torch.equal(run(0, 0), run(0, 10))


@pytest.mark.parametrize("persistent", [False, True])
def test_a_resumed_epoch_keeps_seeds_that_came_from_entropy(persistent):
    def make():
        generator = random.Random()
        dataset = Computed(16, lambda key: (*draw_randomness(key), generator.random()))
        options = {"worker_init_fn": lambda _: np.random.seed(), "persistent_workers": persistent}
        return DataLoader(dataset, 4, num_workers=2, collate_fn=list, **options)

    first, second = make(), make()
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert list(second) == list(batches)


def test_seeds_fit_an_int64():
    generator = torch.Generator()
    dataset = Computed(64, lambda _: (torch.initial_seed(), generator.initial_seed()))
    options = {"num_workers": 1, "worker_init_fn": torch.manual_seed}
    for seeds in (
        *next(iter(DataLoader(dataset, 64, **options))),
        *next(iter(DataLoader(dataset, 64, num_workers=1))),
    ):
        assert len(set(seeds.tolist())) == 64


@pytest.mark.parametrize("epochs", [0, 1])
def test_without_workers_a_state_between_epochs_has_the_generators(epochs):
    first, second = (
        DataLoader(Computed(8, draw_randomness), 4, True, collate_fn=list) for _ in "12"
    )
    for _ in range(epochs):
        list(first)
    state, unbroken = first.state_dict(), list(first)
    second.load_state_dict(state)
    assert list(second) == unbroken


def test_such_a_state_gives_way_to_seeds_that_are_set_after_loading():
    def epoch(loader):
        torch.manual_seed(7), random.seed(7)
        return list(loader)

    first, second = (
        DataLoader(Computed(8, draw_randomness), 4, True, collate_fn=list) for _ in "12"
    )
    list(first)
    state, unbroken = first.state_dict(), epoch(first)
    torch.manual_seed(1)
    second.load_state_dict(state)
    assert epoch(second) == unbroken


def test_another_ranks_state_leaves_the_generators_alone():
    def make(rank):
        torch.manual_seed(rank)
        sampler = data.DistributedSampler(range(8), 2, rank)
        return DataLoader(Computed(8, draw_randomness), 4, sampler=sampler)

    first = make(0)
    list(first)
    state, second = first.state_dict(), make(1)
    second.load_state_dict(state)
    list(second)
    assert torch.initial_seed() == 1


def test_salts_can_be_awaited_whatever_the_default_timeout():
    salts = seeding.Salts()
    socket.setdefaulttimeout(1000)
    try:
        copy = pickle.loads(multiprocessing.reduction.ForkingPickler.dumps(salts))
    finally:
        socket.setdefaulttimeout(None)
    assert (copy.peek(), copy.agree([1, 2]), salts.peek()) == (None, [1, 2], [1, 2])
    salts.close(), copy.close()


def seeded_loader(**options):
    """What wrote formats/seeds_*."""
    dataset = Computed(32, lambda key: (*draw_randomness(key), torch.initial_seed()))
    sampler = data.DistributedSampler(dataset, 2, 1)
    options |= {"num_workers": 2, "worker_init_fn": np.random.seed, "collate_fn": list}
    return DataLoader(
        dataset, 4, sampler=sampler, generator=torch.Generator().manual_seed(0), **options
    )


@pytest.mark.parametrize("version", [1, 2])
def test_stored_states_and_logs_keep_their_seeds(version, tmp_path):
    state, batches = torch.load(FORMATS / f"seeds_{version}.pt", weights_only=True)
    assert list(seeded_loader(replay=FORMATS / f"seeds_{version}.jsonl")) == batches
    for done in (1, 2):  # a state that is taken after resuming keeps them too
        loader = seeded_loader()
        loader.load_state_dict(state)
        assert next(iter(loader)) == batches[done]
        state = loader.state_dict()
    assert (list(seeded_loader()) == batches) == (version == 2)


def test_verify_seeds_owned_generators_alike():
    assert headrace.verify(
        DataLoader(
            Uneven(16, Slotted()), 4, True, num_workers=2, worker_init_fn=lambda _: random.seed()
        )
    )
