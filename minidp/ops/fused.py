"""What the families' Triton kernels share. Only `ops.kernels: triton` imports this.

Every kernel sums over runs of sorted items. A tile holds RUNS runs and SLOTS items of each, and
steps along them, so one program writes each sum and nothing needs an atomic.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

INTERPRETING = not isinstance(tl.sum, triton.JITFunction)  # as Triton decided on its import
KERNELS: dict[str, Any] = {}


def operator(function: Callable[..., None]) -> Any:
    """Make a kernel the operator `minidp::NAME(grid, ...)`, which writes to its `out` arguments."""
    name, arguments = function.__name__, ["int[] grid"]
    kernel = KERNELS[name] = triton.jit(function)
    for index, (key, parameter) in enumerate(inspect.signature(function).parameters.items()):
        pointer = f"Tensor(a{index}!)?" if key.startswith("out") else "Tensor?"
        arguments.append(f"{pointer if parameter.annotation is tl.tensor else 'int'} {key}")

    def launch(grid: list[int], first: Tensor, *others: Any) -> None:
        with torch.cuda.device_of(first):
            kernel[tuple(grid)](first, *others, enable_fp_fusion=True)

    torch.library.define(f"minidp::{name}", f"({', '.join(arguments)}) -> ()")
    torch.library.impl(f"minidp::{name}", ("cpu", "cuda"), launch)
    torch.library.register_fake(f"minidp::{name}", lambda *_: None)
    return getattr(torch.ops.minidp, name).default


def power_of_two(least: float) -> int:
    return 1 << max(int(least) - 1, 0).bit_length()


def interpreted(like: Tensor) -> bool:
    return like.is_cpu


def tile(like: Tensor, runs: int, items: int, row: int, on_gpu: tuple[int, int]) -> tuple[int, int]:
    """RUNS and SLOTS, for items of `row` numbers. The interpreter pays for each operation, whatever
    its size, so its tiles are large."""
    if not interpreted(like):
        return on_gpu
    room = max(1, (1 << 17) // row)
    slots = min(power_of_two(1.3 * items / max(runs, 1)), room)
    return min(power_of_two(runs), room // slots), slots


def wanted(ctx: Any) -> list[bool]:
    """The inputs whose gradient this backward pass needs. `needs_input_grad` alone would have
    forces pay for the weights' gradients, and the loss for the geometry's."""
    nodes = (node for node, _ in ctx.next_functions if node is not None)

    def runs(node: Any) -> bool:  # torch cannot answer for a leaf
        return hasattr(node, "variable") or torch._C._will_engine_execute_node(node)

    return [needed and runs(next(nodes)) for needed in ctx.needs_input_grad]
