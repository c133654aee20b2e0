import pytest

from tests.helpers import STYLES, random_potential


@pytest.fixture(params=STYLES)
def style(request):
    return STYLES[request.param]


@pytest.fixture
def potential(style, kernels):
    return random_potential({"kernels": kernels}, **style)
