"""For each case, a forked child renames a private name throughout its library, imports Headrace,
and checks what a user then gets. The library itself goes on working."""

import gc
import importlib
import json
import multiprocessing
import os
import sys
import traceback
import types
import warnings
from unittest import mock

import pytest
import torch
from torch.utils import data

FAMILIES = {
    "torch": (
        *("torch.utils.data", "torch.utils._pytree", "torch._utils", "torch.storage"),
        *("torch._tensor", "torch.multiprocessing", "torch.nn.modules", "torch.autograd"),
    ),
    "lightning": ("lightning.pytorch.",),
}
# The library has public things of the same names.
ONLY_IN_THEIR_MODULE = ("pin_memory",)


class Gone:
    def __get__(self, *_):
        raise AttributeError


def with_new_name(code, old, new):
    def renamed(part):
        if isinstance(part, types.CodeType):
            return with_new_name(part, old, new)
        if type(part) is tuple:
            return tuple(map(renamed, part))
        return new if type(part) is str and part == old else part

    parts = ("co_names", "co_consts", "co_varnames")
    return code.replace(**{name: renamed(getattr(code, name)) for name in parts})


def take_away(module, path, functions):
    old = path.rpartition(".")[2]
    library, new = module.partition(".")[0], f"{old}_renamed"
    family = (module,) if old in ONLY_IN_THEIR_MODULE else FAMILIES.get(library, (library,))
    stands_alone = library in ("transformers", "datasets") or module == "torch.cuda"
    family = (module,) if stands_alone else family
    for function in functions:
        if str(function.__globals__.get("__name__")).startswith(family):
            function.__code__ = with_new_name(function.__code__, old, new)
            if old in (function.__kwdefaults__ or ()):
                function.__kwdefaults__[new] = function.__kwdefaults__.pop(old)
    modules = [found for name, found in list(sys.modules.items()) if name.startswith(family)]
    kinds = {
        kind
        for found in modules
        for kind in vars(found).values()
        if isinstance(kind, type) and kind.__module__.startswith(family)
    }
    for owner in (*modules, *kinds, torch._C, torch._C._autograd):
        if old in vars(owner):
            setattr(owner, new, vars(owner)[old])
            delattr(owner, old)
    if old == "_untyped_storage":  # torch's C++ asks for it by that name
        setattr(torch.TypedStorage, old, property(lambda storage: getattr(storage, new)))
    for kind in (torch.Tensor, torch.UntypedStorage):  # what they inherit from C stays there
        if path.startswith(f"{kind.__name__}.") and hasattr(kind, old):
            setattr(kind, new, next(vars(base)[old] for base in kind.__mro__ if old in vars(base)))
            setattr(kind, old, Gone())


class Noise(data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, key):
        return torch.tensor([key, torch.randint(1000, ())])


def epochs(kind, dataset, **options):
    torch.manual_seed(0)
    loader = kind(dataset, 2, persistent_workers=bool(options.get("num_workers")), **options)
    return [[batch.tolist() for batch in loader] for _ in range(2)], loader


def torch_serves(headrace, name, order="auto", **options):
    ours, loader = epochs(headrace.DataLoader, Noise(), shuffle=True, order=order, **options)
    assert ours == epochs(data.DataLoader, Noise(), shuffle=True, **options)[0]
    assert name in str(loader.plan())
    with pytest.raises(RuntimeError, match=rf"state_dict.*{name}"):
        loader.state_dict()
    with pytest.raises(RuntimeError, match=f"on_error='skip'.*{name}"):
        iter(headrace.DataLoader(Noise(), on_error="skip", order=order, **options))


def nothing_changes(headrace, name):
    class Shared(list):
        pass

    dataset = Shared(range(8))
    dataset.scale = multiprocessing.RawValue("i")
    ours, loader = epochs(headrace.DataLoader, dataset, num_workers=1)
    assert ours == epochs(data.DataLoader, dataset, num_workers=1)[0]
    assert "shared memory" in str(loader.plan())


def hooks_run(headrace, name):
    from PIL import Image
    from torchvision import transforms

    Image.new("RGB", (8, 8)).save("a.png")
    resize = transforms.Resize(4)
    resize.register_forward_hook(lambda *_: "hooked")
    assert headrace.ops.ImagePipeline(resize)("a.png") == "hooked"


def channels_last(headrace, name):
    list(headrace.DataLoader([torch.zeros(3, 2, 2)], channels_last=True))


def a_ranks_gpu(headrace, name):
    cuda = {"is_available": lambda: True, "device_count": lambda: 2, "current_device": lambda: 0}
    with mock.patch.multiple(torch.cuda, **cuda), mock.patch.dict(os.environ, LOCAL_RANK="1"):
        iter(headrace.DataLoader([1], device="cuda"))


def resuming_a_stream(headrace, name):
    import datasets

    loader = headrace.DataLoader(datasets.Dataset.from_dict({"x": [1, 2]}).to_iterable_dataset())
    assert next(iter(loader))["x"] == 1
    loader.load_state_dict(loader.state_dict())
    iter(loader)


def tables_are_described(headrace, name):
    import datasets
    from headrace._plan import descriptions, settings

    loader = headrace.DataLoader(datasets.Dataset.from_dict({"x": [1, 2]}))
    assert descriptions._describe(settings.Settings.of(loader)).parts


def the_trainer_keeps_its_order(headrace, name):
    import transformers

    arguments = transformers.TrainingArguments("out", dataloader_num_workers=1, report_to=[])
    trainer = transformers.Trainer(torch.nn.Linear(1, 1), arguments, train_dataset=Noise())
    headrace.attach(trainer, order="samples")
    assert trainer.get_train_dataloader().base_dataloader.plan().order == "strict"


def lightning_starts_afresh(headrace, name, package):
    lightning = importlib.import_module(package)

    def run(kind):
        seen = []

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(()))

            def training_step(self, batch):
                seen.append(batch.tolist())
                if self.global_step == 1:
                    self.trainer.save_checkpoint("middle.ckpt")
                return self.weight * 1

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        for path in (None, "middle.ckpt"):
            quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "logger": False}
            trainer = lightning.Trainer(max_epochs=1, enable_model_summary=False, **quiet)
            trainer.fit(Model(), kind(range(8), 2), ckpt_path=path)
        return seen

    assert run(headrace.DataLoader) == run(data.DataLoader)


WARNED = {
    "LOADER": (torch_serves, {"num_workers": 1}),
    "WORKERS": (torch_serves, {"num_workers": 1}),
    "INLINE": (torch_serves, {}),
    **dict.fromkeys(
        ("PROFILER", "COLLATION", "SHARED_VALUES", "SIGNALS", "IMAGES"), (nothing_changes, {})
    ),
    "TABLES": (tables_are_described, {}),
    "HOOKS": (hooks_run, {}),
    "TRAINER": (the_trainer_keeps_its_order, {}),
    **{
        package: (lightning_starts_afresh, {"package": package})
        for package in ("lightning.pytorch", "pytorch_lightning")
    },
}
REFUSED = {"TREES": channels_last, "CONTEXTS": a_ranks_gpu, "STREAMS": resuming_a_stream}


def check(probe, name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        headrace = importlib.import_module("headrace")
        if probe in REFUSED:
            with pytest.raises(RuntimeError, match=f"cannot work, because .*{name}"):
                REFUSED[probe](headrace, name)
        else:
            WARNED[probe][0](headrace, name, **WARNED[probe][1])
    ours = [str(one.message) for one in caught if "a newer Headrace" in str(one.message)]
    assert len(ours) == (probe in WARNED), ours
    assert all(name in message for message in ours), ours


def main(cases):
    multiprocessing.set_start_method("fork", force=True)
    for module in {"torchvision.transforms", *(module for _, module, _ in cases)}:
        importlib.import_module(module)
    functions = [one for one in gc.get_objects() if type(one) is types.FunctionType]
    gc.freeze()
    for probe, module, path in cases:
        if os.fork():
            os.wait()
            continue
        try:
            take_away(module, path, functions)
            check(probe, path.rpartition(".")[2])
            print("handled", flush=True)
        except BaseException:
            print(f"Without {path} in {module}:\n{traceback.format_exc()}", file=sys.stderr)
        finally:
            for child in multiprocessing.active_children():
                child.kill()
            os._exit(0)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
