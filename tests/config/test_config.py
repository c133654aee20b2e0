import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minidp import Config, InputError
from minidp.config import load_config
from minidp.config.model import family_of
from tests.helpers import ROOT

BASE = "data: {train: a.xyz}\n"
TEXT = (
    BASE + "training:\n  learning_rate: 1e-3  # é\n  steps: 1e6\nmodel:\n  elements: [No, N, Y]\n"
)


def parse(tmp_path, text, *overrides):
    path = tmp_path / "c.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(path, overrides)


def test_numbers_and_elements(tmp_path):
    config = parse(tmp_path, TEXT)
    assert (config.training.learning_rate, config.training.steps) == (0.001, 1_000_000)
    assert config.model.elements == ["No", "N", "Y"]


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"---\n{TEXT}\n\nops:",
    ],
)
def test_however_it_was_saved(tmp_path, saved):
    assert parse(tmp_path, saved) == parse(tmp_path, TEXT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "training: {stpes: 3}", "training: unknown key 'stpes'. Did you mean 'steps'"),
        (BASE + "Model: {}", "Did you mean 'model'"),
        (BASE + "training:\n  steps: 3\n  steps: 4", "'steps' is repeated on line 4"),
        (BASE + "training: {steps: 3, epochs: 2}", "steps and epochs exclude"),
        (BASE + "training: {steps: 2.5}", "training.steps: .*integer.*2.5"),
        (BASE + "training: {steps: true}", "training.steps: .*true or false"),
        (BASE + "training: {learning_rate: nan}", "training.learning_rate: .*finite"),
        (BASE + "ops: {kernels: fast}", "ops.kernels: .*'auto', 'native', 'torch' or 'triton'"),
        (BASE + "model: {elements: [H, Qq]}", "'Qq' is no element"),
        (BASE + "model: 3", "model: expected keys"),
        (BASE + "training:\n\tsteps: 3", "line 3.*spaces, not tabs"),
        (BASE + "output: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("", "data.train: this key is required"),
        ("- 1", "not a config"),
        ("a: " + "[" * 5000, "20 levels deep"),
        ("a: &a [1]\nb: [" + "*a," * 200 + "]", "100 aliases"),
        (
            "a0: &a0 [1]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(10)),
            "200,000 values",
        ),
        (BASE + "training:\n  seed:1", "expected keys and values under it, not 'seed:1'"),
        ((BASE + "# é").encode("latin-1"), "not UTF-8"),
        ("a: &a [*a]", "20 levels deep"),
        ("data: {train: a, energy_unit: MeV}", "'MeV' is no unit"),
        ("#" * 2_000_000, "1 MB limit"),
    ],
    ids=lambda value: value[-30:],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=f"c.yaml: .*{message}"):
        parse(tmp_path, text)


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u2003", "\u3000", " \u200b", "\ufeff "])
def test_spaces_from_a_web_page(tmp_path, space):
    text = "data:\n  train:\n    - a.xyz \n    - { path: b, weight: 2 } # c\n" + TEXT[len(BASE) :]
    clean = parse(tmp_path, text)
    assert parse(tmp_path, text.replace(" ", space)) == clean
    assert parse(tmp_path, text, f"training.steps={space}1e6{space}") == clean


def test_a_no_break_space_in_a_name_stays(tmp_path):
    config = parse(tmp_path, 'data: {train: [a\xa0b.xyz, "c,\xa0d"]}', "output=e\u3000f")
    assert [source.path for source in config.data.train] == ["a\xa0b.xyz", "c,\xa0d"]
    assert config.output == "e\u3000f"
    with pytest.raises(InputError, match="no-break space"):
        parse(tmp_path, BASE, "output=run\xa0training.steps=3")


def test_json(tmp_path):
    path = tmp_path / "c.json"
    path.write_text('{\n\t"data":{"train":"a\\/b"},\n\t"training":\t{"learning_rate":1E-3}\n}')
    config = load_config(path)
    assert (config.data.train[0].path, config.training.learning_rate) == ("a/b", 0.001)
    for text, message in [('{"a": 1, "a": 2}', "'a' is repeated"), ('{"a": 1\n"b": 2}', "line 2")]:
        path.write_text(text)
        with pytest.raises(InputError, match=f"not valid JSON.*{message}"):
            load_config(path)


def test_overrides(tmp_path):
    config = parse(tmp_path, TEXT, "training.minutes=2", "ops.layout=padded", "data.valid=[b, c]")
    assert (config.training.minutes, config.training.steps) == (2, None)
    assert (config.ops.layout, [s.path for s in config.data.valid]) == ("padded", ["b", "c"])
    for override in ("training.steps", "data.train.x=1", "ops.layuot=flat"):
        with pytest.raises(InputError):
            parse(tmp_path, TEXT, override)


def test_mappings_and_objects_are_left_unchanged(tmp_path):
    settings = {"data": {"train": tmp_path}}
    config = load_config(settings, ["data.valid=b"])
    assert settings == {"data": {"train": tmp_path}}
    assert load_config(config) == config == Config(data={"train": tmp_path, "valid": "b"})


@given(
    st.integers(0, len(TEXT)),
    st.binary(max_size=4) | st.sampled_from([b"&", b"*", b"? ", b"!!int "]),
)
def test_damage_gives_a_config_or_an_input_error(tmp_path_factory, place, junk):
    with contextlib.suppress(InputError):
        damaged = TEXT.encode()[:place] + junk + TEXT.encode()[place + 1 :]
        assert isinstance(parse(tmp_path_factory.getbasetemp(), damaged), Config)


def test_shipped_configs_are_valid():
    assert [load_config(path) for path in (ROOT / "configs").glob("*.yaml")]


def test_merge_keys(tmp_path):
    text = "data:\n  train: [&a {path: a, weight: 2, energy_key: E}, {<<: *a, path: b}]\n"
    first, second = parse(tmp_path, text).data.train
    assert second == first.model_copy(update={"path": "b"})
    merges = "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(49))
    with pytest.raises(InputError, match="unknown key 'a0'"):  # and not 2⁴⁹ steps later
        parse(tmp_path, "a0: &a0 {x: 1}\n" + merges)


def test_families_and_presets(tmp_path):
    assert parse(tmp_path, BASE).model == parse(tmp_path, BASE, "model.family=equivariant").model
    small = parse(tmp_path, BASE, "model.preset=small", "model.layers=2")
    assert (small.model.layers, small.model.node_dim) == (2, 16)
    assert load_config(small) == small
    with pytest.raises(InputError, match=r"model: 'dpa9' is no family here\. Use dpa3"):
        parse(tmp_path, BASE, "model.family=dpa9")


def test_a_key_that_only_one_family_has_chooses_it(tmp_path):
    dpa3, equivariant = (family_of(name).config for name in ("dpa3", "equivariant"))
    given = parse(tmp_path, BASE, "model.family=dpa3").model.plain()
    for key in dpa3.model_fields.keys() - equivariant.model_fields.keys():
        config = load_config({"data": {"train": "a"}, "model": {key: given[key]}})
        assert type(config.model) is dpa3 and load_config(config) == config
    assert type(parse(tmp_path, BASE, "model.radial_size=4", "model.layers=3").model) is equivariant
    with pytest.raises(InputError, match=r"'edge_dim'\. It belongs to the dpa3 family"):
        parse(tmp_path, BASE, "model.degree=2", "model.edge_dim=8")


def test_json_is_read_as_json(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps({"data": {"train": "🧪.xyz"}}, indent="\t"))
    assert load_config(tmp_path / "c.json").data.train[0].path == "🧪.xyz"
