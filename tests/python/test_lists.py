"""Lists of paths and labels."""

import csv
import gc
import json
import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from images import compare_with_python, noise
from support import assert_same
from torch.utils import data
from torchvision import transforms as tv

from headrace import DataLoader
from headrace.datasets import FileList, Folder

CROP = tv.Compose([tv.RandomResizedCrop(16), tv.PILToTensor()])


def listed(root, content, name="list.csv", **options):
    noise(9, 9).save(root / "a/café, 1.png")
    (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    dataset = FileList(root / name, CROP, **options)
    paths = [os.path.relpath(dataset.path(key), root) for key in range(len(dataset))]
    return paths, [label for _, label in dataset]


CLEAN = 'path,label\na/0.jpg,7\n"a/café, 1.png",0\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n").replace("/", "\\").encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
        CLEAN.partition("\n")[2],
        "Path\tLabel\r\na/0.jpg\t7\r\na/café, 1.png\t0\r\n".encode("utf-16"),
        "sep=;\nlabel;File Name;\n7,00;a/0.jpg;\n;;\n0;a/café, 1.png;\n",
        f"My images,\n\n{CLEAN},\n,\n",
        ',path,label\n0, a/0.jpg , 7.0\n1,"a/café, 1.png",0.0\n',
        '{"path": "a/0.jpg", "label": 7}\r\n\r\n{"label": "0", "path": "a/caf\\u00e9, 1.png"}',
        json.dumps([{"image": "a/0.jpg", "y": 7}, {"image": "a/café, 1.png", "y": 0}], indent=2),
    ],
)
@pytest.mark.filterwarnings("ignore:.*cp1252, which is a guess")
def test_a_list_reads_the_same_however_it_was_saved(root, content):
    assert_same(listed(root, content), (["a/0.jpg", "a/café, 1.png"], [7, 0]))


@pytest.mark.parametrize(
    ("header", "cells", "options", "labels"),
    [
        ("label", ["dog", "cat"], {}, [1, 0]),
        ("label", ["dog", "cat"], {"classes": ["ant", "dog", "cat"]}, [1, 2]),
        ("label", ["10", "9"], {"label_type": "class"}, [0, 1]),
        ("label", ["dog", "cat"], {"label": None}, [-1, -1]),
        ("age", ["1", "-2.5e1"], {"label_type": "float"}, [1.0, -25.0]),
        ("label", ["1", "2.5"], {}, [1.0, 2.5]),
        ("label", [str(2**62 + 1), "0"], {}, [2**62 + 1, 0]),
        ("transcript", ['"Say ""é"",\nthen"', "12"], {}, ['Say "é",\nthen', "12"]),
    ],
)
def test_labels_are_numbers_classes_or_texts(root, header, cells, options, labels):
    content = f"path,{header}\na/0.jpg,{cells[0]}\na/1.png,{cells[1]}\n"
    assert_same(listed(root, content, **options)[1], labels)
    assert compare_with_python(FileList(root / "list.csv", CROP, **options), batch_size=2) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\na/0.jpg,1\na/1.png\n", "line 3: the label '' is empty"),
        ("path,label\na/0.jpg,1\n,2\n", "line 3: the path is empty"),
        ("path,label\na/0.jpg,1\na/1.png,N/A\n", "line 3: the label 'N/A' is no plain number"),
        ("path,label\na/0.jpg,1\na/1.png,1,5\n", "line 3: there are 3 cells for 2 columns"),
        ("path;label\na/0.jpg;1,5\na/1.png;1.234\n", "line 3: the label '1.234'"),
        ("path;label\na/0.jpg;3\na/1.png;1.200\n", "line 3: the label '1.200'"),
        ('path,label\na/0.jpg,1\n"a/1.png,2\n', "line 3: a quotation mark"),
        ("path,age,size\na/0.jpg,1,2\n", "line 1: name the column of labels"),
        ("path,label\n", "lists no files"),
        ("", "lists no files"),
        ("path,label\nC:\\photos\\0.jpg,1\n", "line 2.*make the paths relative"),
        ('{"path": "a/0.jpg", "label": 1}\n{"path": "a/1.png"}', "line 2: 'label' is missing"),
        ('{"path": "a/0.jpg", "label": 1}\n{"path": "a/1', "line 2: this is not JSON"),
        ('{"path": "a/0.jpg"}\n{"path": "a/1.png", "y": 1}', "line 2: this record has a label"),
        ('[{"path": "a/0.jpg"},\n', "line 2: this is not JSON: the array does not end"),
        ('[{"path": "a/0.jpg"}]\n[]', "line 2: this is not JSON"),
        ('// exported\n{"path": "a/0.jpg"}\n', "line 1: this is not JSON"),
        ('\n```json\n[{"path": "a/0.jpg"}]\n```\n', "line 2: this is not JSON"),
        ('["a/0.jpg"]', "line 1: a record should be an object"),
        (b"PK\3\4", "is a workbook"),
    ],
)
def test_a_bad_row_is_named(root, content, message):
    with pytest.raises((ValueError, FileNotFoundError), match=f"list.csv.*{message}"):
        listed(root, content)


def test_classes_that_look_alike_bring_a_warning(root):
    with pytest.warns(UserWarning, match=r"line 2: 'cat' and 'Cat.' count as two classes"):
        assert listed(root, "path,label\na/0.jpg,cat\na/1.png,Cat.\n")[1] == [1, 0]


def test_what_would_be_misread_is_not(root):
    noise(9, 9).save(root / "my own.png")
    assert listed(root, "my own.png\na/0.jpg\n") == (["my own.png", "a/0.jpg"], [-1, -1])
    with pytest.warns(UserWarning, match="offsets, which are ignored"):
        listed(root, "path,offset,label\na/0.jpg,2,1\n")
    for classes in ({"a": 1, "b": 0}, {"a", "b"}):
        with pytest.raises(ValueError, match="in the order of their numbers"):
            Folder(root, classes=classes)


def test_a_missing_file_is_its_samples_error(root):
    (root / "list.csv").write_text("a/0.jpg,1\na/gone.jpg,2\nb/3.png,3\n")
    loader = DataLoader(FileList(root / "list.csv", CROP), num_workers=1, on_error="skip")
    assert [label.item() for _, label in loader] == [1, 3]
    assert "gone.jpg" in str(loader.errors[0])


def private_bytes():
    with open("/proc/self/smaps_rollup") as counts:
        return next(int(line.split()[1]) for line in counts if "Private_Dirty" in line) << 10


def test_a_worker_does_not_copy_the_paths(root):
    count = 100_000
    (root / "list.csv").write_text("".join(f"a/0.jpg,{key}\n" for key in range(count)))
    dataset = FileList(root / "list.csv")

    def growth(_):
        gc.disable()  # a collection would copy what the whole program has made
        before = private_bytes()
        assert all(dataset.path(key) for key in range(0, count, 8))
        return private_bytes() - before

    (grown,) = data.DataLoader([0], num_workers=1, collate_fn=growth)
    assert grown < 10 * count


def rows_of(dataset, root):
    labels = (dataset._get(key)[1] for key in range(len(dataset)))
    return [(os.path.relpath(dataset.path(key), root), label) for key, label in enumerate(labels)]


captions = st.text('ab ,;"\n{}\\é猫\N{CAT FACE}', min_size=1, max_size=9).map(
    lambda text: f"x{text}x"
)


@pytest.mark.filterwarnings("error")
@settings(max_examples=60)
@given(
    labels=st.one_of(
        st.lists(kind, min_size=1, max_size=5)
        for kind in (
            captions,
            st.integers(-(2**62), 2**62),
            st.floats(-1e30, 1e30).map(lambda x: x % 1 / 2 + 0.25),
        )
    ),
    count=st.sampled_from([1, 599, 600, 601, 2500]),
    form=st.sampled_from([",", "\t", "|", "lines", "array", "indented"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    end=st.sampled_from(["\n", "\r\n", "\r\n\r\n"]),
)
def test_a_long_list_gives_what_csv_or_json_wrote(root, labels, count, form, encoding, end):
    rows = [(f"a/{n}.jpg", labels[n % len(labels)]) for n in range(count)]
    names = "path", "caption" if isinstance(labels[0], str) else "label"
    records = [dict(zip(names, row, strict=True)) for row in rows]
    with open(root / "list", "w", encoding=encoding, newline="") as file:
        if form == "lines":
            file.writelines(json.dumps(record, ensure_ascii=False) + end for record in records)
        elif len(form) > 1:
            json.dump(records, file, indent=2 if form == "indented" else None)
        else:
            csv.writer(file, delimiter=form, lineterminator=end).writerows([names, *rows])
    assert_same(rows_of(FileList(root / "list"), root), rows)


@pytest.mark.parametrize(
    ("good", "bad", "lines"),
    [
        ("a/0.jpg,1\n", "a/0.jpg,one\n", 1),
        ('a/0.jpg,"1\r\n"\n\n', "a/0.jpg,one\n", 3),
        ("a/0.jpg,1\n", 'a/0.jpg,"1"2\n', 1),
        ("a/0.jpg,1\n", " ,1\n", 1),
        ('{"path": "a/0.jpg", "y": 1}\n', '{"path": "a/0.jpg", "y": "one"}\n', 1),
        ('{"path": "a/0.jpg", "y": 1}\r\n\r\n', '{"path": "a/0.jpg"}\n', 2),
        ('{"path": "a/0.jpg", "y": 1}\n', '{"path": "a/0.jpg" "y": 1}\n', 1),
    ],
)
def test_a_fault_deep_in_a_list_has_its_line(root, good, bad, lines):
    with pytest.raises(ValueError, match=f"list.csv, line {2000 * lines + 1}: "):
        listed(root, good * 2000 + bad + good * 2000)


def test_an_encoding_that_is_a_guess_is_named(root):
    content = "path,text\na/0.jpg,café\na/0.jpg,it@s\n".encode().replace(b"@", b"\x92")
    with pytest.warns(UserWarning, match=r"list.csv is not UTF-8.* cp1252.*encoding="):
        listed(root, content)
    japanese = "path,text\n" + "a/0.jpg,これは猫の写真です。\n" * 9
    with pytest.warns(UserWarning, match="encoding cp932"):
        assert listed(root, japanese.encode("cp932"))[1][0] == "これは猫の写真です。"
    with pytest.raises(ValueError, match=r"list.csv is not in the encoding utf-8: see byte 34"):
        listed(root, content, encoding="utf-8")


def test_the_encoding_is_found_however_late_it_shows(root):
    plain = "path,text\n" + "a/0.jpg,plain\n" * 100_000
    (root / "list").write_bytes(f"{plain}a/0.jpg,café".encode("cp1252"))
    with pytest.warns(UserWarning, match="cp1252"):
        assert FileList(root / "list")[-1][1] == "café"
    content = plain.replace("plain", "café").encode()
    (root / "list").write_bytes(content + b"a/0.jpg,it\x92s\n")
    with pytest.raises(
        ValueError, match=f"not in the encoding utf_8: see byte {len(content) + 10}"
    ):
        FileList(root / "list")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("first", ["scan", "a/scan", "a/gone", "1.2.840"])
@pytest.mark.parametrize("between", [",", ";", "\t", " "])
def test_a_first_path_without_an_extension_is_a_sample(root, first, between):
    for name in ("scan", "a/scan", "1.2.840"):
        (root / name).touch()
    for second in ("a/0.jpg", "scan"):
        (root / "list").write_text(f"{first}{between}3\n{second}{between}4\n")
        assert rows_of(FileList(root / "list"), root) == [(first, 3), (second, 4)]
        (root / "list").write_text(f"{first}\n{second}\n")
        assert rows_of(FileList(root / "list"), root) == [(first, -1), (second, -1)]


def test_a_header_that_may_be_a_sample_brings_a_warning(root):
    with pytest.warns(UserWarning, match=r"line 1: \['gone', '3'\] is taken for the header"):
        assert listed(root, "gone,3\na/0.jpg,4\n") == (["a/0.jpg"], [4])


@pytest.mark.parametrize(
    "rows",
    [
        "a/0.jpg,1\na/1.png,2\nTotal,3\n",
        "a/0.jpg,1\na/1.png,2\n合計,3\n\nMittel,1.5\n",
        "a/0.jpg,1\ncats Total,1\na/1.png,2\nGrand Total,3",
        "label,path\n1,a/0.jpg\n2,a/1.png\nSum,\n",
    ],
)
def test_a_row_of_totals_is_left_out_with_a_warning(root, rows):
    with pytest.warns(UserWarning, match=r"line [234]: .* left out as a row of totals"):
        assert_same(listed(root, rows), (["a/0.jpg", "a/1.png"], [1, 2]))


def test_a_name_like_a_total_is_a_sample_if_it_is_there_or_among_samples(root):
    (root / "total").touch()
    (root / "list").write_text("a/0.jpg,1\ngone,2\na/1.png,3\ntotal,4\n")
    assert FileList(root / "list").targets.tolist() == [1, 2, 3, 4]


def test_a_list_may_come_through_a_pipe(root):
    os.mkfifo(root / "pipe")
    writer = threading.Thread(target=(root / "pipe").write_text, args=["a/0.jpg,1\n"])
    writer.start()
    assert rows_of(FileList(root / "pipe"), root) == [("a/0.jpg", 1)]
    writer.join()


def test_lists_with_different_roots_run_on_the_threads_together(root):
    (root / "a/list").write_text(f"0.jpg,1\n{root}/b/3.png,2\n")
    (root / "b/list").write_text("4.jpg,3\n")
    parts = [FileList(root / "a/list", CROP), Folder(root, CROP), FileList(root / "b/list", CROP)]
    assert compare_with_python(data.ConcatDataset(parts), batch_size=3) == 9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "top",
    [
        "Folder,a/\npath,label",
        "Source,https://example.org/set\npath,label",
        "a/b split\npath,label",
        "picture,a/b",
    ],
)
def test_a_title_or_header_may_name_a_folder(root, top):
    assert_same(listed(root, f"{top}\na/0.jpg,1\na/1.png,2\n"), (["a/0.jpg", "a/1.png"], [1, 2]))


@pytest.mark.parametrize("between", ["\t", "|", ";"])
def test_a_first_label_may_hold_commas(root, between):
    content = f"a/0.jpg{between}one, two, three\na/1.png{between}four\n"
    assert listed(root, content, label_type="text")[1] == ["one, two, three", "four"]


def test_a_quotation_that_spans_rows_loses_none(root):
    content = 'path\ttext\na/0.jpg\t"Hello.\na/1.png\tAnd then\na/2.jpg\tGoodbye."\n'
    assert listed(root, content)[1] == ['"Hello.', "And then", 'Goodbye."']
    with pytest.raises(ValueError, match="line 2: a quotation mark is out of place"):
        listed(root, content.replace("\t", ","))


def test_many_missing_files_at_the_end_are_no_totals(root):
    (root / "list").write_text("a/0.jpg,1\n" + "".join(f"gone{n},2\n" for n in range(50)))
    assert len(FileList(root / "list")) == 51
