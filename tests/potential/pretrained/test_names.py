"""Names, fetching from a server on loopback, and credit."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.data import chemical_symbols
from ase.io import write

import minidp
from minidp import InputError
from minidp.cli import main
from minidp.potential.pretrained import catalogue
from tests.helpers import crystal, labelled, random_potential
from tests.potential.pretrained.publishers import write_nequix, write_sevennet

NAME = "nequix-oam-1"


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A small file that stands in for the published one, in the folder of models."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINIDP_MODELS", str(tmp_path / "models"))
    (path := tmp_path / f"models/{NAME}.nqx").parent.mkdir()
    write_nequix(path)
    monkeypatch.setitem(catalogue.CHECKSUMS, NAME, sha256(path.read_bytes()).hexdigest())
    return path


@pytest.fixture
def server(published, monkeypatch):
    """It sends `body`, and the folder of models is gone."""
    whole = published.read_bytes()
    state = SimpleNamespace(whole=whole, body=whole, status=200, asked=[])
    published.unlink()
    published.parent.rmdir()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            self.send_response(state.status)
            self.send_header("Content-Length", str(len(whole)))
            self.end_headers()
            self.wfile.write(state.body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(catalogue, "ADDRESS", f"http://127.0.0.1:{http.server_port}/")
        yield state
        http.shutdown()


def test_the_first_use_fetches_the_file_and_a_damaged_copy_is_replaced(server, published, capsys):
    for _ in range(2):
        assert minidp.load(NAME).source == NAME
    assert server.asked == [f"/{NAME}.nqx"] and "100%" in capsys.readouterr().err
    published.write_bytes(server.whole[:-1])
    minidp.load(NAME)
    assert published.read_bytes() == server.whole and published.stat().st_mode & 0o044 == 0o044


def test_several_may_fetch_at_once(server, published):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda name: catalogue.fetch(name).read_bytes(), [NAME] * 4))
    assert found == [server.whole] * 4 and list(published.parent.iterdir()) == [published]


@pytest.mark.parametrize("fault", ["cut off", "changed", "absent"])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(fault, server, published):
    server.body = {"cut off": server.whole[:999], "changed": server.whole[::-1]}.get(fault, b"")
    server.status = 404 if fault == "absent" else 200
    cure = f"Download {catalogue.ADDRESS}{NAME}.nqx into the folder {published.parent},"
    with pytest.raises(InputError, match=re.escape(cure)):
        minidp.Calculator(NAME)
    assert not list(published.parent.iterdir())


def test_with_no_network_a_damaged_copy_is_not_used(published):
    published.write_bytes(published.read_bytes()[:-1] + b"x")
    with pytest.raises(InputError, match="is damaged, and the download failed"):
        minidp.load(NAME)


def test_a_name_goes_wherever_a_model_does(published):
    write("a.xyz", [labelled(crystal(seed)) for seed in range(2)])
    assert main(["import", NAME, "-o", "ours"]) == 0
    energy = minidp.load("ours").predict(crystal()).energy
    assert minidp.Calculator([NAME, "ours"]).get_potential_energy(crystal()) == energy
    assert minidp.test(NAME, "a.xyz") == minidp.test("ours", "a.xyz")
    assert main(["predict", NAME, "a.xyz", "-o", "b.xyz"]) == 0
    assert main(["select", "a.xyz", "--models", NAME, "ours", "-o", "c.xyz"]) == 0


def test_a_file_of_that_name_comes_first(published):
    random_potential().save(NAME)
    assert minidp.load(NAME).architecture.family == "dpa3"


@pytest.mark.parametrize("typed", ["nequix-oam", "Nequix_OAM_1", "nequix-oam-1.nqx"])
def test_a_misspelt_name_gets_the_near_ones(typed, published, capsys):
    for command in (["inspect", typed], ["import", typed, "-o", "ours"]):
        assert main(command) == 2
        assert f"Did you mean {NAME} or" in capsys.readouterr().err


def test_inspect_gives_the_credit(published, capsys):
    assert main(["inspect", NAME]) == 0
    text = capsys.readouterr().out
    for words in ("Tess Smidt", "MIT", "Copyright (c) 2025 Teddy Koker", "2508.16067", "PBE(+U)"):
        assert words in text
    assert main(["inspect", NAME, "--json"]) == 0
    (credit,) = json.loads(capsys.readouterr().out)["origin"]["credits"]
    assert credit.keys() == {"model", "authors", "licence", "paper", "level_of_theory"}


def test_another_file_keeps_the_notice_but_has_no_level_of_theory(published):
    write_nequix(f"{NAME}.nqx", shift=0.0)
    write_sevennet("checkpoint_sevennet_0.pth")
    for path, holder in [(f"{NAME}.nqx", "Koker"), ("checkpoint_sevennet_0.pth", "Park")]:
        (credit,) = minidp.inspect(path)["origin"]["credits"]
        assert credit["level_of_theory"] == "unknown" and holder in credit["licence"]


def test_the_credit_outlasts_fine_tuning_and_resuming(published):
    credits = minidp.load(NAME).origin["credits"]
    write("a.xyz", [labelled(crystal(seed)) for seed in range(3)])
    settings = {"steps": 1, "device": "cpu", "report": False}
    config = {"data": {"train": "a.xyz"}, "training": settings | {"init_from": NAME}}
    minidp.train(config | {"output": "first"})
    published.unlink()
    minidp.train(config | {"output": "first"}, ["training.steps=2"], resume=True)
    minidp.train(config | {"output": "second"}, ["training.init_from=first/last.safetensors"])
    for path in ("first", "first/last.safetensors", "second"):
        assert minidp.load(path).origin["credits"] == credits


def test_a_student_credits_its_teacher(published, monkeypatch):
    monkeypatch.setattr("minidp.workflows.learn._test", lambda *_: [])
    settings = {"model": {"preset": "small"}, "training": {"device": "cpu", "report": False}}
    settings["data"] = {"trust_labels": True}  # the teacher's weights are random
    minidp.learn(
        bulk("Cu", cubic=True) * (2, 1, 1), NAME, minutes=0.02, output="student", **settings
    )
    assert minidp.load("student").origin["credits"] == minidp.load(NAME).origin["credits"]


def test_a_name_of_sevennet_says_where_its_files_are():
    with pytest.raises(minidp.InputError, match="pretrained_potentials"):
        minidp.load("7net-0")


def test_triplet_oxygen_is_the_only_molecule_above_its_lowest_spin():
    model = random_potential(family="nequip", elements=chemical_symbols[1:84])
    plain = model.predict(Atoms("O2", molecule("O2").positions))
    assert model.predict(molecule("O2")).energy == plain.energy
    with pytest.raises(minidp.InputError, match="its spin is 3"):
        model.predict(molecule("CH2_s3B1d"))
