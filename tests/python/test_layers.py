"""The package keeps the shape that docs/architecture.md describes."""

import ast
import enum
import io
import pickle
import pickletools
import re
import subprocess
import sysconfig

import pytest
import released
from stand_ins import INCLUDES, PROJECT
from test_probes import probes

from headrace import _core

PACKAGE = PROJECT / "bindings/headrace"
LAYERS = [
    *(
        "_core",
        "_startup",
        "_compat",
        "_base",
        "_remote",
        "_formats",
        "_ops",
        "_deferred",
        "_datasets",
        "_plan",
        "_worker",
    ),
    *("_runtime", "_epoch", "_report", "_loader", "_integrations", "_daemon"),
    *("datasets", "ops", "ray", "_pickles", "__init__", "_cli", "__main__"),
]
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text())
    for path in sorted(PACKAGE.rglob("*.py"))
}


def layer(module):
    return LAYERS.index(module.partition(".")[0])


def imported(tree):
    """The full path of each thing, wherever in the file its import stands."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def own_imports(tree):
    for path in imported(tree):
        if path.partition(".")[0] == "headrace":
            inner = path.partition(".")[2] or "__init__"
            yield inner if inner in TREES else inner.rpartition(".")[0] or inner


def is_private(name):
    return re.fullmatch(r"_[^_]\w*", name) is not None


def test_imports_point_down():
    upward = [
        (module, target)
        for module, tree in TREES.items()
        for target in own_imports(tree)
        if layer(target) > layer(module)
    ]
    assert upward == []
    assert len(list(PACKAGE.glob("*.py*"))) <= 10


def test_no_imports_make_a_circle():
    left = {module: set(own_imports(tree)) for module, tree in TREES.items()}
    while leaves := [module for module in left if not left[module] & left.keys()]:
        left = {module: left[module] for module in left.keys() - leaves}
    assert left == {}


def test_no_code_reads_a_reason():
    def tested_parts(node):
        if isinstance(node, ast.If | ast.IfExp | ast.While | ast.Assert):
            return [node.test]
        if isinstance(node, ast.Subscript):
            return [node.slice]
        return [node] if isinstance(node, ast.Compare | ast.BoolOp | ast.Attribute) else []

    read = [
        f"{module}, line {inner.lineno}"
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        for part in tested_parts(node)
        for inner in ast.walk(part)
        if isinstance(inner, ast.Attribute) and inner.attr == "why" and inner is not node
    ]
    assert read == []


def private_names(tree, is_adapter):
    """Those that it reads from an object, imports from another library, or has as a string."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and (is_adapter or ast.unparse(node.value) != "self"):
            yield node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("attr"):
            yield from (one.value for one in node.args[1:2] if isinstance(one, ast.Constant))
    for path in imported(tree):
        yield from () if path.startswith("headrace") else path.split(".")


def inherits_from_torch(tree):
    bases = (base for node in ast.walk(tree) for base in getattr(node, "bases", ()))
    return any(re.search("Base|Resumable|Loader", ast.unparse(base)) for base in bases)


def own_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.attr if isinstance(node, ast.Attribute) else node.id


def test_private_names_of_other_libraries_are_in_one_place_and_probed():
    paths = [".".join(name) for probe in probes().values() for name in probe.names]
    probed = set(".".join(paths).split("."))
    ours = {"_make", "_replace", "_asdict", "_exit"}  # public, despite their looks
    ours |= {name for tree in TREES.values() for name in own_names(tree)} - probed
    strays = {
        (module, name)
        for module, tree in TREES.items()
        for name in filter(is_private, private_names(tree, inherits_from_torch(tree)))
        if name not in ours and not (module.startswith("_compat") and name in probed)
    }
    assert strays == set()


def test_the_stub_says_what_the_extension_has():
    stub = ast.parse((PACKAGE / "_core.pyi").read_text())
    declared = {getattr(node, "name", None) or node.target.id: node for node in stub.body[4:]}
    assert declared.keys() == {name for name in dir(_core) if not name.startswith("_")}
    for name, node in declared.items():
        kind = getattr(_core, name)
        if isinstance(kind, enum.EnumMeta):
            assert [one.targets[0].id for one in node.body] == list(kind.__members__)
        elif hasattr(kind, "_fields"):
            fields = [one.target.id for one in node.body if isinstance(one, ast.AnnAssign)]
            assert tuple(fields) == kind._fields


def test_the_extension_sees_nothing_of_the_inside_of_a_loader():
    command = ["cc", "-MM", *INCLUDES, f"-I{sysconfig.get_path('include')}", "-D_GNU_SOURCE"]
    seen = subprocess.check_output([*command, *PROJECT.glob("bindings/extension/*.c")], text=True)
    assert "loader/private.h" in seen
    assert re.findall(r"\w+/(?:scheduler|state|runtime|history|arena|channel)\.h", seen) == []


def test_new_pickles_hold_only_lasting_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    released.write_files()
    found = {
        argument
        for thing in released.objects().values()
        for code, argument, _ in pickletools.genops(io.BytesIO(pickle.dumps(thing, 3)))
        if code.name == "GLOBAL" and argument.startswith("headrace")
    }
    assert {
        "headrace._loader DataLoader",
        "headrace.datasets Folder",
        "headrace.ray Workers",
    } <= found
    lasting = {
        "headrace._loader",
        "headrace.datasets",
        "headrace.ops",
        "headrace.ray",
        "headrace._pickles",
    }
    assert {name.split()[0] for name in found} == lasting


def test_a_struct_is_refused_a_value_that_does_not_fit():
    with pytest.raises(TypeError, match="box takes 4 values, not 3"):
        _core.pack(_core.SceneObject(box=(1, 2, 3)))
    with pytest.raises(OverflowError):
        _core.pack(_core.SceneHead(width=2**31))
