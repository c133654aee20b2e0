"""The published files: their names, their checksums, whom they credit, and fetching them."""

import os
import re
from difflib import get_close_matches
from hashlib import sha256
from pathlib import Path

from platformdirs import user_cache_dir

from minidp.core.errors import InputError
from minidp.core.files import PathLike

ADDRESS = "https://github.com/atomicarchitects/nequix/raw/9c852a9c4cce69ae5e75bc5a2cf670be21ff8c28/models/"
CHECKSUMS = {
    "nequix-oam-1": "6a43475eaeb32a7a049f36c1306d78aa1e7a17e8af37aeda7901c8fec0ca845c",
    "nequix-oam-1-pft": "4ce693d68886512aab50c84ea2400efd68163e11155f7c7babe98e695177e809",
    "nequix-omat-1": "2d0802ae7f5915cb488c44d25649d98404a103697e6500abb40f515e003a46a6",
    "nequix-mp-1": "1647af8e627e1afa11e2bfadeab0797326513a521afd7dd01606a96f56783eee",
    "nequix-mp-1-pft": "a88aeaed71fd447572dc57af21d469207d7737b85a6dbb66f8c38156f175c5f1",
    "SevenNet-0": "7052cb42b7b3be42b40b97fa0d21077a48c54b5548948fc4dcf346629f813c36",
    "SevenNet-l3i5": "a7ff190d41efe5b8317a03d20a468e4036a1a3e64e0b14fdbab64ac3f4bfc09d",
}
NAMES = [name for name in CHECKSUMS if name.startswith("nequix")]  # those that can be fetched
_MP = "PBE(+U) with the Materials Project's settings, from "
_THEORIES = {
    "nequix-oam-1": _MP + "OMat24, then sAlex and MPtrj",
    "nequix-oam-1-pft": _MP + "OMat24, then sAlex and MPtrj, then phonons",
    "nequix-omat-1": "PBE(+U) with OMat24's settings, from OMat24",
    "nequix-mp-1": _MP + "MPtrj",
    "nequix-mp-1-pft": _MP + "MPtrj, then phonons",
    "SevenNet-0": _MP + "MPtrj",
    "SevenNet-l3i5": _MP + "MPtrj",
}
_MIT = "MIT (https://opensource.org/license/mit). Copyright (c) "
_PUBLISHERS = {
    "nequix": {
        "authors": "Teddy Koker, Abhijeet Gangan, Mit Kotak, Jaime Marian and Tess Smidt",
        "licence": _MIT + "2025 Teddy Koker",
        "paper": "arXiv:2508.16067 and arXiv:2601.07742",
    },
    "SevenNet": {
        "authors": "Yutack Park, Jaesun Kim, Seungwoo Hwang and Seungwu Han",
        "licence": _MIT + "2024 Yutack Park",
        "paper": "J. Chem. Theory Comput. 20, 4857 (2024), doi:10.1021/acs.jctc.4c00190",
    },
}


def credit(program: str, checksum: str) -> dict[str, str]:
    """Any other file may have been fine-tuned from a published one, so it keeps their notice."""
    other = f"an unlisted {program} file; this credit is for what it took from the published ones"
    name = next((name for name, known in CHECKSUMS.items() if known == checksum), other)
    theory = _THEORIES.get(name, "unknown")
    return {"model": name, **_PUBLISHERS[program], "level_of_theory": theory}


def near_names(source: PathLike) -> list[str]:
    """The names that `source` is or may mean. A file or a folder of that name comes first."""
    if os.path.exists(source) or not re.fullmatch(r"[\w -]+(\.nqx)?", str(source)):
        return []
    return get_close_matches(str(source).lower(), NAMES)


def fetch(name: str) -> Path:
    """The published file, whole."""
    if name not in NAMES:
        near = " or ".join(near_names(name))
        raise InputError(f"{name}: no such file, and no pretrained model. Did you mean {near}?")
    folder = os.environ.get("MINIDP_MODELS") or Path(user_cache_dir("minidp"), "models")
    path, checksum = Path(folder, f"{name}.nqx").expanduser(), CHECKSUMS[name]
    if path.is_file() and sha256(path.read_bytes()).hexdigest() == checksum:
        return path
    import pooch  # late, as it takes longer than loading the model

    downloader = pooch.HTTPDownloader(progressbar=True, timeout=(5, 30))
    try:
        pooch.retrieve(ADDRESS + path.name, checksum, path.name, path.parent, downloader=downloader)
        path.chmod(0o644)  # pooch leaves it private, and the folder may be shared
    except (OSError, ValueError) as error:
        reason = "wrong checksum" if type(error) is ValueError else type(error).__name__
        raise InputError(
            f"{name}: {path} is {'damaged' if path.exists() else 'missing'}, and the download "
            f"failed ({reason}). Download {ADDRESS}{path.name} into the folder {path.parent}, or "
            "set MINIDP_MODELS to a folder that has it."
        ) from error
    return path
