"""What can be counted with no GPU: operators and their bytes, and each kernel's registers.

The steps run on torch's meta device, which has shapes and no numbers. Each Triton kernel that they
launch is compiled for an A100 (sm_80) and an H100 (sm_90). Do not set TRITON_INTERPRET.
"""

import argparse
import re
import subprocess
import tempfile
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

import torch
import triton
from common import number, print_table
from gpu import MODELS, PLAINEST, TRITON, Workload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget

from minidp.ops.fused import KERNELS

META = torch.device("meta")
_NO_WORK = re.compile("empty|_unsafe_view")


def distinct_bytes(tensor: torch.Tensor) -> int:
    return min(tensor.nbytes, tensor.untyped_storage().nbytes())


class Counter(TorchDispatchMode):
    """Each operator that is no view counts once, and so does each of its tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.operators = self.bytes = 0
        self.launches: list[tuple[str, tuple[Any, ...]]] = []

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = function(*args, **kwargs or {}), function.overloadpacket.__name__
        read = () if re.match("new_|.*_like", name) else (args, kwargs)
        tensors = [x for x in tree_leaves([read, result]) if isinstance(x, torch.Tensor)]
        if any(x.is_meta for x in tensors) and not (function.is_view or _NO_WORK.search(name)):
            self.operators += 1
            self.bytes += sum(distinct_bytes(x) for x in tensors if x.is_meta)
        if function.namespace == "minidp":
            self.launches.append((name, args))
        return result


def kept_bytes(work: Any) -> int:
    """That autograd saves."""
    kept: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        kept[id(storage)] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        work()
    return sum(storage.nbytes() for storage in kept.values())


def compiled(name: str, arguments: tuple[Any, ...], architecture: int) -> bytes:
    """Specialised as a launch would specialise it."""
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: architecture,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        )
    )
    return KERNELS[name].warmup(*arguments[1:], grid=(1,), enable_fp_fusion=True).asm["cubin"]


def resources(binary: bytes) -> tuple[int, int]:
    """A thread's registers, and its bytes of stack, which is where registers are spilled."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary), file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        report = subprocess.check_output([tool, "--dump-resource-usage", file.name], text=True)
    registers, stack = re.findall(r"REG:(\d+) STACK:(\d+)", report)[0]
    return int(registers), int(stack)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--architectures", nargs="+", type=int, default=[80, 90])
    options, rows, launches = parser.parse_args(), [], []
    for name, model in MODELS.items():
        model = model | {"precision": options.precision}
        pair = [Workload(model, flags, META, 192) for flags in (PLAINEST, TRITON)]
        for work in ("force_call", "training_step"):
            figures = []
            for workload in pair:
                kept = kept_bytes(getattr(workload, work))  # the first also sends constants
                with Counter() as counter:
                    getattr(workload, work)()
                figures.append((counter.operators, counter.bytes / 1e6, kept / 1e6))
                launches += counter.launches
            cells = [
                f"{number(a)} → {number(b)} ({a / b:.1f}×)" for a, b in zip(*figures, strict=True)
            ]
            rows.append([f"{name}: {work.replace('_', ' ')}", *cells])
    print_table(["PyTorch → Triton", "Operators", "MB moved", "MB kept for backward passes"], rows)

    binaries: dict[tuple[str, int], set[bytes]] = defaultdict(set)
    for architecture in options.architectures:
        for name, arguments in launches:
            binaries[name, architecture].add(compiled(name, arguments, architecture))
    rows = []
    for (name, architecture), variants in sorted(binaries.items()):
        registers, spilled = zip(*map(resources, variants), strict=True)
        span = f"{min(registers)}–{max(registers)}"
        rows.append([f"`{name}`", f"sm_{architecture}", len(variants), span, max(spilled)])
    print_table(["Kernel", "For", "Variants", "Registers", "Most bytes spilled"], rows)


if __name__ == "__main__":
    main()
