"""A damaged model is refused, with or without checksums, by a message that names the file."""

import json
import shutil

import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors.numpy import load_file, save_file

import jaxhar
from jaxhar.core.errors import UserError
from jaxhar.inference.metadata import metadata_files
from jaxhar.inference.model import save_models
from tests.stored.conftest import examples

WEIGHTS, PROFILE = "member_0.safetensors", "profile_0.safetensors"


@pytest.fixture
def copy(models, tmp_path):
    return lambda name: shutil.copytree(models["format_1"] / name / "model", tmp_path / name)


@pytest.fixture
def saved_today(copy):
    model = jaxhar.load(folder := copy("mlp"))
    save_models(folder, {0: model.model}, {}, metadata_files({0: model.metadata}))
    return folder


def assert_refused(folder, name):
    with pytest.raises(UserError, match=f"{name}.*Restore it") as caught:
        jaxhar.load(folder)
    assert "\n" not in str(caught.value)


def without_each_key(entries):
    return [{key: entries[key] for key in entries if key != lost} for lost in entries]


def edit(path, change):
    change(content := json.loads(path.read_bytes()))
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("name", ["model.json", "usage.json", WEIGHTS, PROFILE])
def test_a_file_that_is_cut_off_or_gone(copy, name):
    folder = copy("mlp")
    whole = (folder / name).read_bytes()
    for content in (whole[:-9], whole[:20], b"", b"[]", b"{}", b"null"):
        (folder / name).write_bytes(content)
        assert_refused(folder, name)
    (folder / name).unlink()
    assert_refused(folder, name)


def test_a_users_file_elsewhere_does_not_stand_in_for_the_copy(copy, monkeypatch):
    folder = copy("own file")
    monkeypatch.chdir(folder.parent)
    (folder / "network.py").rename("mine.py")
    assert_refused(folder, "network.py is missing")


def test_no_entry_of_the_description_may_be_lost(copy):
    path = copy("cbam with relu on windows") / "model.json"
    entries = flatten_dict(json.loads(path.read_bytes()))
    assert {("centre",), ("model", "relu"), ("inputs", "signal", "padded")} < entries.keys()
    for lost in entries:
        rest = {key: value for key, value in entries.items() if key != lost}
        path.write_text(json.dumps(unflatten_dict(rest)))
        assert_refused(path.parent, "model.json")


def test_no_entry_of_the_usage_may_be_lost(copy):
    path = copy("mlp") / "usage.json"
    whole = json.loads(path.read_bytes())
    (complete,) = whole["usages"]
    paces = without_each_key(complete["pace"])
    for usage in [*without_each_key(complete), *(complete | {"pace": pace} for pace in paces)]:
        path.write_text(json.dumps(whole | {"usages": [usage]}))
        assert_refused(path.parent, "usage.json")


@pytest.mark.parametrize(("case", "name"), [("mlp", WEIGHTS), ("esn", WEIGHTS), ("mlp", PROFILE)])
def test_no_array_may_be_lost_or_shorter(copy, case, name):
    path = copy(case) / name
    arrays = {key: np.array(array) for key, array in load_file(path).items()}
    for key, array in arrays.items():
        save_file({other: value for other, value in arrays.items() if other != key}, path)
        assert_refused(path.parent, name)
        if array.size > 1 and array.shape[-1] > 1:
            save_file(arrays | {key: np.ascontiguousarray(array[..., :-1])}, path)
            assert_refused(path.parent, name)


@pytest.mark.parametrize(
    ("case", "change"),
    [
        ("mlp", lambda content: content["classes"].pop()),
        ("esn", lambda content: content["classes"].pop()),
        ("esn", lambda content: content["model"].update(units=7)),
        ("default", lambda content: content["model"].update(units=7)),
        ("default", lambda content: content["model"].update(kernels=7)),
        ("gru", lambda content: content["model"].update(layers=1)),
        ("own file", lambda content: content["model"].update(width=7)),
    ],
)
def test_weights_of_another_shape(copy, case, change):
    edit((folder := copy(case)) / "model.json", change)
    assert_refused(folder, f"{WEIGHTS} does not fit the model in model.json")


@pytest.mark.parametrize("name", [WEIGHTS, PROFILE])
def test_checksums_find_a_changed_value(saved_today, name):
    (saved_today / name).write_bytes((saved_today / name).read_bytes()[:-4] + b"\1\2\3\4")
    assert_refused(saved_today, f"{name} is damaged")


def test_checksums_find_a_changed_entry_but_allow_other_line_ends(saved_today, models):
    for path in saved_today.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    case = models["format_1"] / "mlp"
    found = jaxhar.load(saved_today).predict_proba(examples(case))
    np.testing.assert_allclose(found, np.load(case / "probabilities.npy"), atol=1e-4)
    edit(saved_today / "usage.json", lambda content: content["usages"][0]["pace"].update(stride=1))
    assert_refused(saved_today, "usage.json is damaged")
    edit(saved_today / "model.json", lambda content: content["classes"].reverse())
    assert_refused(saved_today, "model.json is damaged")
    edit(
        saved_today / "model.json", lambda content: content.pop("checksums")
    )  # As the message offers.
    assert jaxhar.load(saved_today).classes == ("walk", "sit", "run")


def test_commands_end_with_that_one_message(runs, command):
    (runs / "finished/model" / WEIGHTS).write_bytes(b"cut")
    for argv in (["evaluate"], ["export", "--output=model.onnx"]):
        (line,) = command(*argv, "--workdir=finished", "--member=0", status=2).splitlines()
        assert f"{WEIGHTS} is damaged" in line
