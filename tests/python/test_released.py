"""Programs that were written against a release keep working, and what they stored still opens."""

import base64
import json
import pickle

import pytest
import released

RECORDS = [
    (path.stem, *json.loads(line))
    for path in sorted(released.FORMATS.glob("release_*.jsonl"))
    for line in path.read_text().splitlines()
]
SURFACES, PICKLES, BEHAVIOUR = (
    {f"{release} {name}": value for release, part, name, value in RECORDS if part == wanted}
    for wanted in ("surface", "pickles", "behaviour")
)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    released.write_files()


def positional(parameters):
    return [parameter for parameter in parameters if parameter[1] != "KEYWORD_ONLY"]


def test_every_name_parameter_and_flag_is_still_there():
    now = released.surface()
    assert len(SURFACES) > 150
    for entry, then in SURFACES.items():
        given = now[entry.partition(" ")[2]]
        assert positional(given)[: len(positional(then))] == positional(then), entry
        assert [parameter for parameter in then if parameter not in given] == [], entry
        added = [one for one in given if one not in then and one[1] != "VAR_KEYWORD"]
        assert all(default is not None for _, _, default in added), entry


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_opens_whole(name, files):
    thing = pickle.loads(base64.b64decode(PICKLES[name]))
    again = pickle.dumps(thing)
    assert released.behaviour(thing) == BEHAVIOUR[name]
    assert released.behaviour(pickle.loads(again)) == BEHAVIOUR[name]
