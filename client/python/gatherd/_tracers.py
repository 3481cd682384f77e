"""Keeps PyTorch's tracers from misreading a call, or taking its result for a constant."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType

from ._errors import InvalidArgumentError

_ADVICE = "use a module from gatherd.torch, or make the call outside the traced code"


def is_tracing() -> bool:
    """Whether PyTorch is recording operators into a graph, or running them on fake tensors."""
    import torch

    core = torch._C
    if torch.compiler.is_dynamo_compiling() or core._is_tracing():
        return True
    if not (core._len_torch_dispatch_stack() or core._len_torch_function_stack()):
        return False
    modes = core._TorchDispatchModeKey
    return bool(
        core._get_dispatch_mode(modes.PROXY)
        or core._get_dispatch_mode(modes.FAKE)
        or torch._ops._get_dispatch_mode_pre_dispatch(modes.PROXY)
    )


def refuse_tracers() -> None:
    if is_tracing():
        raise InvalidArgumentError(
            f"a tracer cannot record this call, and would keep its result as a constant; {_ADVICE}"
        )


def hide_from_compiler(*callables: Callable[..., object]) -> None:
    """Has torch.compile run these functions, or these classes' methods, outside its graphs.

    It would otherwise step into them, and call the methods of _core without their object.
    """
    if sys.modules.get("torch"):
        for each in callables:
            _hide(each)


@functools.cache
def _hide(target: object) -> None:
    # torch.compiler.disable would slow every call, and take seconds to import the compiler.
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    if isinstance(target, type):
        members = [*target.__bases__, *vars(target).values()]
        hide_from_compiler(*(each for each in members if _is_ours(each)))
    # Plain calls still work in a PyTorch that is too old for this.
    elif isinstance(target, FunctionType) and hasattr(frames, "set_code_exec_strategy"):
        vars(target).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=_ADVICE)
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(target.__code__, frames._FrameExecStrategy(skip, skip))


def _is_ours(member: object) -> bool:
    return isinstance(member, type | FunctionType) and member.__module__.startswith("gatherd.")
