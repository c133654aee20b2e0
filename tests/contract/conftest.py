import pytest

from minidp.config.model import FAMILIES
from tests.helpers import (
    DEVICE,
    STYLES,
    TRITON,
    UNDER_CONTRACT,
    assert_same,
    collision,
    needs_native,
    random_potential,
)


@pytest.fixture(scope="module", autouse=True)
def toy_family():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "toy", "tests.toy")
        yield


@pytest.fixture(scope="module", params=UNDER_CONTRACT)
def family(request):
    return request.param


@pytest.fixture(params=STYLES)
def style(request):
    return STYLES[request.param]


@pytest.fixture(
    params=[
        "torch",
        pytest.param("native", marks=needs_native),
        pytest.param("triton", marks=TRITON),
    ]
)
def kernels(request):
    return request.param


@pytest.fixture
def potential(style, kernels):
    device = "cpu" if kernels == "native" else DEVICE
    return random_potential({"kernels": kernels}, device=device, **style)


@pytest.fixture
def differenced(potential, style):
    """What finite differences are taken of. Triton's interpreter is too slow for so many calls, so
    its PyTorch twin stands in, once their results are seen to be the same."""
    if not (potential.ops.fused and DEVICE == "cpu"):
        return potential
    twin = random_potential({"kernels": "torch"}, **style)
    assert_same(twin.predict(collision()), potential.predict(collision()), 1e-9)
    return twin
