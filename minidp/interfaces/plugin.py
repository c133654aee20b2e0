"""Build the LAMMPS plugin that provides `pair_style minidp`."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from datetime import date, datetime
from importlib.util import find_spec
from pathlib import Path

from ase.data import atomic_masses, chemical_symbols

from minidp.core.errors import InputError
from minidp.core.files import PathLike, write_atomically

NAME = "minidpplugin.so"
_FLAGS = ["-O2", "-fPIC", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"]


def library_folder() -> Path:
    """Where libminidp is installed, with its kernels, its header and the pair style's sources."""
    spec = find_spec("minidp.native._python")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    if not (folder and any(folder.glob("libminidp.*"))):
        raise InputError(
            "libminidp was not built when minidp was installed. "
            "Install a C++17 compiler (g++ or clang++), then reinstall minidp."
        )
    return folder


def _wheel_headers() -> list[Path]:
    spec = find_spec("lammps")
    headers = Path(spec.origin).parent / "include/lammps" if spec and spec.origin else None
    if not (headers and headers.is_dir()):
        raise InputError(
            "this environment has no LAMMPS wheel with headers. Run "
            "pip install 'lammps[mpi]==2025.7.22.4.0', or give --headers: "
            "the folder with LAMMPS's pair.h, and that with its MPI's mpi.h."
        )
    return [headers, Path(sys.prefix, "include")]


def _holding(folders: Sequence[Path], name: str, cure: str) -> Path:
    for folder in folders:
        if (folder / name).is_file():
            return folder
    raise InputError(f"{name} is in none of: {', '.join(map(str, folders))}. {cure}")


def _release(headers: Path) -> date | None:
    """From a source tree's version.h, or from the pkg-config file of an installation."""
    if (header := headers / "version.h").is_file():
        found = re.search(r'LAMMPS_VERSION "(\d+ \w+ \d{4})', header.read_text())
        return datetime.strptime(found[1], "%d %b %Y").date() if found else None
    prefix = headers.resolve().parent.parent
    for pattern in ("pkgconfig", "lib*/pkgconfig", "lib/*/pkgconfig"):
        for path in prefix.glob(f"{pattern}/liblammps.pc"):
            if found := re.search(r"^Version: (\d{4})\.?(\d\d?)\.?(\d\d?)", path.read_text(), re.M):
                return date(*map(int, found.groups()))
    return None


def _run(*command: str | Path) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError as error:
        raise InputError(
            f"there is no program '{command[0]}'. Install g++ and binutils, or set CXX."
        ) from error
    if done.returncode:
        raise InputError(
            "the plugin does not build. Check that the headers are those of LAMMPS 22 Jul 2025. "
            f"{command[0]} said:\n{done.stderr[:1500]}"
        )


def build_plugin(output: PathLike, headers: Sequence[PathLike] = ()) -> Path:
    library = library_folder()
    folders = [Path(folder) for folder in headers] or _wheel_headers()
    folders += [folder / "lammps" for folder in folders if (folder / "lammps").is_dir()]
    lammps = _holding(folders, "pair.h", "Add LAMMPS's src or include/lammps to --headers.")
    _holding(folders, "mpi.h", "Add the headers of LAMMPS's MPI to --headers, or its src/STUBS.")
    if not (release := _release(lammps)):
        warnings.warn(
            f"{lammps} names no release, so the plugin cannot check it. "
            "Load it only in the LAMMPS that these headers came from.",
            stacklevel=2,
        )
    name, number = (f"{release.day} {release:%b %Y}", f"{release:%Y%m%d}") if release else ("", 0)

    with tempfile.TemporaryDirectory() as scratch:
        masses = zip(chemical_symbols, atomic_masses, strict=True)
        Path(scratch, "masses.inc").write_text("".join(f'{{"{s}", {m}}},' for s, m in masses))
        standard = "-std=c++20" if release and release.year >= 2026 else "-std=c++17"
        given = os.environ.get("CXX") or "c++", standard, os.environ.get("CXXFLAGS", "")
        compiler = shlex.split(" ".join(given))
        flags = [*_FLAGS, f'-DRELEASE_NAME="{name}"', f"-DRELEASE_NUMBER={number}"]
        # LAMMPS's first: the MPI's folder may hold another library's atom.h.
        flags += [f"-I{folder}" for folder in (scratch, library / "include", lammps, *folders)]
        code, built = Path(scratch, "plugin.o"), Path(scratch, NAME)
        _run(*compiler, *flags, "-c", library / "lammps/plugin.cpp", "-o", code)
        linking = [f"-L{library}", "-lminidp", "-Xlinker", "-rpath", "-Xlinker", str(library)]
        if sys.platform == "darwin":  # LAMMPS's own symbols are found when the plugin loads
            linking += ["-undefined", "dynamic_lookup"]
        else:  # another build lacks some of these. The plugin must still load there, to say so
            weak = [f"--weaken-symbol={names}" for names in ("*LAMMPS_NS*", "ompi_*")]
            _run("objcopy", "--wildcard", *weak, code)
        _run(*compiler, "-shared", code, "-o", built, *linking)
        Path(output).mkdir(parents=True, exist_ok=True)
        write_atomically(Path(output, NAME), built.read_bytes())
    return Path(output, NAME)
