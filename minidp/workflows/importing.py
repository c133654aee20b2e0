"""`minidp.import_model`."""

from minidp.core.files import PathLike
from minidp.interfaces.deepmd.importing import import_deepmd
from minidp.potential import Potential, load
from minidp.potential.pretrained import publisher


def import_model(source: PathLike, *, head: str | None = None) -> Potential:
    """A pretrained model's name, a .nqx file, or a checkpoint of SevenNet or DeePMD-kit."""
    if publisher(source):
        return load(source, device="cpu", head=head)
    return import_deepmd(source, head=head)
