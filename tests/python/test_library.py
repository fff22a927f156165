"""The examples in C, built against the installed library."""

import os
import subprocess
from pathlib import Path

import pytest
import torch
from PIL import Image
from stand_ins import PROJECT
from torchvision import transforms as tv


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    build = os.environ.get("HEADRACE_BUILD")
    if not build:
        pytest.skip("HEADRACE_BUILD does not name a finished build of the C library")
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", build, "--prefix", folder)
    return folder


def test_a_program_builds_by_pkg_config_and_sees_only_public_names(prefix, tmp_path):
    (library,) = prefix.glob("**/libheadrace.so")
    environment = {**os.environ, "PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "headrace", env=environment).split()
    source, program = PROJECT / "examples/own_samples.c", tmp_path / "program"
    run(
        "cc",
        "-std=c11",
        "-pedantic-errors",
        source,
        *flags,
        f"-Wl,-rpath,{library.parent}",
        "-o",
        program,
    )
    assert int(run(program)) == sum(key * key for key in range(1000))
    assert "python" not in run("ldd", program)
    headers = "".join(path.read_text() for path in prefix.glob("include/headrace/*.h"))
    names = run("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    assert len(names) == headers.count("\nHR_PUBLIC ")
    assert all(f"{name}(" in headers for name in names)


@pytest.mark.skipif(torch.__version__ < "2.11", reason="it needs libtorch 2.11")
def test_libtorch_computes_in_c_what_python_does(prefix, real_data, tmp_path):
    folders = f"-DCMAKE_PREFIX_PATH={prefix};{Path(torch.__file__).parent}"
    run("cmake", "-S", PROJECT / "examples", "-B", tmp_path, "-G", "Ninja", folders)
    run("cmake", "--build", tmp_path)
    photos = sorted(real_data.glob("imagenet/train/*/*"))[:10]
    statistics = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    recipe = tv.Compose(
        [tv.Resize(256), tv.CenterCrop(224), tv.ToTensor(), tv.Normalize(*statistics)]
    )
    images = torch.stack([recipe(Image.open(photo).convert("RGB")) for photo in photos])
    means = list(map(float, run(tmp_path / "images_to_torch", *photos).split()))
    assert means == pytest.approx([batch.relu().mean().item() for batch in images.split(4)], 1e-5)


def test_a_program_in_c_is_fed_by_the_installed_daemon(prefix, root, daemons):
    (library,) = prefix.glob("**/libheadrace.so")
    source, program = PROJECT / "examples/daemon_job.c", daemons.folder / "program"
    run("cc", f"-I{prefix}/include", source, library, f"-Wl,-rpath,{library.parent}", "-o", program)
    photos = f"{{folder: {root}, images: [CenterCrop: 8], batch_size: 4, shuffle: true}}"
    (root / "config").write_text(f"listen: {daemons.ipc}\ndatasets: {{photos: {photos}}}")
    daemons.run([prefix / "bin/headraced", root / "config"])
    assert sorted(run(program, daemons.ipc).split()) == list("012345")
    assert "ExecStart=headraced" in (prefix / "lib/systemd/system/headraced@.service").read_text()
