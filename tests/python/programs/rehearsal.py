"""A sitecustomize for a machine that has the stand-in for a GPU, and of Python's packages only
torch, torchvision, what those need, and Headrace."""

import importlib.metadata
import os
import re
import sys
import types
from pathlib import Path


def needed_by(*names):
    found = list(names)
    for name in found:
        try:
            needs = importlib.metadata.requires(name) or ()
        except importlib.metadata.PackageNotFoundError:
            continue
        plain = (re.match(r"[\w.-]+", one)[0] for one in needs if "extra ==" not in one)
        found += {one.lower().replace("_", "-") for one in plain} - set(found)
    return found


def refuse_the_network(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and type(arguments[1]) is tuple):
        raise OSError("this machine has no network")


ALLOWED = {"headrace", *needed_by("torch", "torchvision")}
for module, owners in importlib.metadata.packages_distributions().items():
    if ALLOWED.isdisjoint(one.lower().replace("_", "-") for one in owners):
        sys.modules.setdefault(module, None)
sys.addaudithook(refuse_the_network)

import stand_ins  # noqa: E402
import torchvision  # noqa: E402

CUDA = stand_ins.Cuda(Path(os.environ["STAND_IN_FOLDER"]))
CUDA.install(types.SimpleNamespace(setattr=setattr), is_eager=True)
torchvision.models.resnet50 = torchvision.models.squeezenet1_1  # quicker
