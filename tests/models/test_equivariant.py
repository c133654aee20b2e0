import numpy as np
import pytest
import torch
from ase.data import chemical_symbols
from scipy.special import eval_legendre

import minidp
from minidp import InputError
from minidp.config import load_config
from minidp.core.elements import _place, likeness
from minidp.models.equivariant.features import Couple
from minidp.nn.harmonics import _means, harmonics, of_degree
from tests.helpers import random_potential


def directions(count, seed):
    vectors = torch.from_numpy(np.random.default_rng(seed).normal(size=(count, 3)))
    return vectors / vectors.norm(dim=1, keepdim=True)


@pytest.mark.parametrize("degree", range(4))
def test_the_addition_theorem(degree):
    u, v = directions(50, 0), directions(50, 1)
    products = (harmonics(u, 3) * harmonics(v, 3))[:, of_degree(degree)].sum(1)
    expected = (2 * degree + 1) * eval_legendre(degree, (u * v).sum(1).numpy())
    np.testing.assert_allclose(products, expected, atol=1e-12)


def test_gaunt_coefficients_expand_a_product_of_harmonics():
    y = harmonics(directions(20, 0), 3).numpy()
    expanded = np.einsum("abc,pc->pab", _means(False)[:4, :9], y)
    np.testing.assert_allclose(expanded, y[:, :4, None] * y[:, None, :9], atol=1e-12)
    assert (np.abs(_means(False)) > 1e-9).sum() == 353


def test_coupling_keeps_a_unit_variance():
    couple, generator = Couple(3, 3, 3, 1), torch.Generator().manual_seed(0)
    couple.weight.data.fill_(1)
    variances = couple(torch.randn(5000, 16, 16, 1, generator=generator)).var(0)
    assert len(couple.paths) == 23 and (variances - 1).abs().max() < 0.1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"family": "equivariant", "angle_cutoff": 3}, "'angle_cutoff'. It belongs to the dpa3"),
        ({"family": "dpa3", "degree": 2}, "'degree'. It belongs to the equivariant family"),
        ({"family": "equivariant", "degre": 2}, "Did you mean 'degree'"),
    ],
)
def test_a_key_of_the_other_family(model, message):
    with pytest.raises(InputError, match=message):
        load_config({"data": {"train": "a"}, "model": model})


def test_export_refuses_it_by_name(tmp_path):
    with pytest.raises(InputError, match="DeePMD-kit lacks the equivariant family"):
        minidp.export_deepmd(random_potential(family="equivariant"), tmp_path / "m.pt")


def test_like_elements_start_alike():
    symbols = chemical_symbols[1:]
    matrix = likeness(symbols)
    assert np.linalg.eigvalsh(matrix).min() > 0.01
    assert [_place(number)[:2] for number in (1, 2, 5, 26, 60, 72)] == [
        *[(1, 1), (18, 1), (13, 2), (8, 4), (3, 6), (4, 6)]
    ]
    potential = random_potential(family="equivariant", elements=["Na", "Cl", "Br"], node_dim=400)
    rows = np.corrcoef(potential.network.type_embedding.table.detach())
    assert rows[1, 2] > 0.6 and abs(rows[0, 1]) < 0.2


def test_frame_parameters_get_a_hidden_layer_to_act_through():
    model = {"family": "equivariant", "frame_parameters": 1}
    assert load_config({"data": {"train": "a"}, "model": model}).model.fitting_dims == [32]
