"""Builds the native kernels: one plain C library for each instruction set and precision.

They link against neither torch nor Python. If they cannot be built, the package still installs.
"""

import copy
import os
import platform
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

SOURCES = Path("minidp/ops/native/src")
FLAGS = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-fno-math-errno", "-ffp-contract=fast"]
FLAGS += ["-fno-wrapv", "-w", "-pthread"]
EXTRA_FLAGS = os.environ.get("MINIDP_BUILD_FLAGS", "").split()  # last, so that they win
INSTRUCTION_SETS: dict[str, list[str]] = {"portable": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"]


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        openmp = ["-fopenmp"] if self.has_openmp() else []

        def build(extension: Extension) -> None:
            extension.extra_compile_args += openmp
            extension.extra_link_args += openmp
            # The builds share their sources, so each needs its own folder for object files.
            command = copy.copy(self)
            command.build_temp = os.path.join(self.build_temp, extension.name)
            try:
                command.build_extension(extension)
            except (BaseError, CCompilerError) as error:
                self.warn(f"{extension.name} was not built: {error}")

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(build, self.extensions))

    def has_openmp(self) -> bool:
        """Only GNU's, on Linux, which torch also uses. A second runtime would fight torch's."""
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.cpp")
            source.write_text("#if defined(__clang__) || !defined(__linux__)\n#error\n#endif\n")
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=["-fopenmp"])
                self.compiler.link_shared_object(
                    objects, f"{folder}/probe.so", extra_postargs=["-fopenmp"]
                )
            except (BaseError, CCompilerError):
                return False
        return True


setup(
    cmdclass={"build_ext": BuildKernels},
    ext_modules=[
        Extension(
            f"minidp.ops.native._{name}_{precision}",
            sources=sorted(map(str, SOURCES.glob("*.cpp"))),
            depends=sorted(map(str, SOURCES.glob("*.h"))),
            define_macros=[("MINIDP_REAL", real)],
            extra_compile_args=FLAGS + flags + EXTRA_FLAGS,
            extra_link_args=["-pthread", *EXTRA_FLAGS],
            language="c++",
            optional=True,
        )
        for name, flags in INSTRUCTION_SETS.items()
        for precision, real in [("float32", "float"), ("float64", "double")]
    ],
)
