"""libminidp's loader on files that pass their checksum but make no sense."""

import ctypes

import pytest
import torch

import minidp
from minidp.core.storage import write_file
from minidp.interfaces.plugin import library_folder
from tests.helpers import CONDITIONED, needs_native, random_potential

pytestmark = needs_native


@pytest.fixture
def problem(tmp_path):
    """Why the library refuses a model, or None."""
    library, path = ctypes.CDLL(next(library_folder().glob("libminidp.*"))), tmp_path / "model"
    library.minidp_open.restype, library.minidp_error.restype = ctypes.c_void_p, ctypes.c_char_p

    def attempt(tensors, header):
        write_file(path, "model", tensors, header)
        if model := library.minidp_open(bytes(path), None):
            library.minidp_close(ctypes.c_void_p(model))
            return None
        message = library.minidp_error().decode()
        assert message.startswith(str(path))
        return message

    return attempt


def test_it_refuses_every_setting_that_python_does(problem, family, tmp_path):
    potential = random_potential(family=family, **CONDITIONED)
    tensors, header = potential.tensors(), potential.header()
    assert not problem(tensors, header)
    accepted = []
    for key in header["model"].keys() - {"residual_init"}:  # that one serves only training
        for value in [0, -1, 4096, 1e300, "x", [], [2**62], {"a": 1}]:
            if not problem(tensors, header | {"model": header["model"] | {key: value}}):
                try:
                    minidp.load(tmp_path / "model")
                except minidp.InputError:
                    accepted.append((key, value))
    # The kernels compute these correctly: to them, an empty list is a null.
    harmless = [("max_edges", []), ("max_angle_edges", []), ("radial_length", 4096)]
    assert [case for case in accepted if case not in harmless] == []


def test_wrong_tensors(problem, family):
    potential = random_potential(family=family, **CONDITIONED)
    tensors, header = potential.tensors(), potential.header()
    assert "unexpected" in problem(tensors | {"more": torch.ones(1)}, header)
    for name, tensor in tensors.items():
        assert problem({key: t for key, t in tensors.items() if key != name}, header), name
        for wrong in [torch.cat([tensor] * 2), tensor[1:], tensor * torch.nan]:
            assert problem(tensors | {name: wrong}, header) or not tensor.numel(), name
