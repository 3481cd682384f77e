"""How asyncio waits for the core's calls, and keeps long work off its thread."""

import asyncio
import contextvars
import weakref
from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any, TypeVar

import numpy as np

from . import _core, _gpu
from ._lazy import Lazy, Stored
from ._libraries import is_torch_tensor
from ._remote import Handle

_T = TypeVar("_T")

# Converting this much takes about as long as handing it to a thread.
_SMALL_BYTES = 256 << 10
_SHORT_LIST = 1024

_NEED_NO_CONVERSION = (int, slice, Lazy, Stored, Handle, np.generic, NoneType, EllipsisType)


class _Calls:
    """Those that one event loop has under way. It must not refer to the loop when it has none."""

    def __init__(self) -> None:
        self.mailbox = _core.Mailbox()
        self.waiting: dict[int, asyncio.Future[None]] = {}

    def wake(self) -> None:
        for number in self.mailbox.take():
            ended = self.waiting.pop(number)
            if not ended.done():
                ended.set_result(None)


_calls_of_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Calls] = (
    weakref.WeakKeyDictionary()
)


async def call(start: Callable[..., _core.PendingCall], *arguments: object) -> Any:
    """Gives the result of a method of _core.Mailbox."""
    loop = asyncio.get_running_loop()
    if (calls := _calls_of_loop.get(loop)) is None:
        calls = _calls_of_loop[loop] = _Calls()
        loop.add_reader(calls.mailbox.fileno(), calls.wake)
    pending = start(calls.mailbox, *arguments)
    number = pending.number
    calls.waiting[number] = ended = loop.create_future()
    try:
        await ended
    except asyncio.CancelledError:
        # It ends at once, and only then has let go of the caller's arrays.
        if number in calls.waiting:
            pending.cancel()
            calls.waiting[number] = ended = loop.create_future()
            await ended
        raise
    return pending.result()


async def in_thread(function: Callable[..., _T], *arguments: object) -> _T:
    """If the task is cancelled, it ends only once `function` has, which is told to hurry."""
    cancellation, take_callers_stream = _core.Cancellation(), _gpu.current_stream()

    def run() -> _T:
        take_callers_stream()
        return function(*arguments)

    context = contextvars.copy_context()
    job = asyncio.get_running_loop().run_in_executor(None, context.run, cancellation.run, run)
    try:
        await asyncio.wait([job])
    except asyncio.CancelledError:
        cancellation.cancel()
        await asyncio.gather(job, return_exceptions=True)
        raise
    return job.result()


def is_small(value: Any) -> bool:
    """Whether it is an array on the host that takes no time to copy."""
    if is_torch_tensor(value):
        return bool(value.is_cpu and value.numel() * value.element_size() <= _SMALL_BYTES)
    return type(value) is np.ndarray and value.nbytes <= _SMALL_BYTES


def converts_quickly(operand: Any) -> bool:
    if type(operand) is np.ndarray:
        return operand.nbytes <= _SMALL_BYTES or (
            operand.flags.c_contiguous and operand.dtype.isnative
        )
    if isinstance(operand, tuple | list):
        return len(operand) <= _SHORT_LIST and all(
            type(item) is int or (type(operand) is tuple and converts_quickly(item))
            for item in operand
        )
    return isinstance(operand, _NEED_NO_CONVERSION) or is_small(operand)
