"""How asyncio waits for the core's calls, and keeps long work off its thread."""

import asyncio
import contextvars
import threading
import weakref
from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from . import _core, _gpu
from ._errors import DeadlineExceededError
from ._lazy import Lazy, Stored, Write
from ._libraries import is_torch_tensor
from ._remote import Handle

_T = TypeVar("_T")
_Start: TypeAlias = Callable[..., _core.PendingCall]

# Converting this much takes about as long as handing it to a thread.
_SMALL_BYTES = 256 << 10
_SHORT_LIST = 1024

_NEED_NO_CONVERSION = (
    int,
    float,
    str,
    slice,
    Lazy,
    Stored,
    Write,
    Handle,
    np.generic,
    NoneType,
    EllipsisType,
)


class _Call:
    __slots__ = ("arguments", "ended", "pending", "start")

    def __init__(
        self, start: _Start, arguments: tuple[object, ...], ended: asyncio.Future[None]
    ) -> None:
        self.start = start
        self.arguments = arguments
        self.ended = ended
        self.pending: _core.PendingCall | None = None


class _Calls:
    """Those of one event loop."""

    def __init__(self) -> None:
        self.mailbox = _core.Mailbox()
        self.unstarted: list[_Call] = []
        self.under_way: dict[int, _Call] = {}

    def start_all(self) -> None:
        calls, self.unstarted = self.unstarted, []
        for each in calls:
            if each.ended.cancelled():
                continue
            try:
                each.pending = each.start(self.mailbox, *each.arguments)
            except Exception as error:
                each.ended.set_exception(error)
            else:
                self.under_way[each.pending.number] = each

    def wake(self) -> None:
        for number in self.mailbox.take():
            ended = self.under_way.pop(number).ended
            if not ended.done():
                ended.set_result(None)


# A loop's reader keeps its own alive, until the loop closes.
_calls_of_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Calls]] = (
    weakref.WeakKeyDictionary()
)


async def call(start: _Start, *arguments: object) -> Any:
    """Gives the result of a method of _core.Mailbox."""
    loop = asyncio.get_running_loop()
    known = _calls_of_loop.get(loop)
    if known is None or (calls := known()) is None:
        calls = _Calls()
        _calls_of_loop[loop] = weakref.ref(calls)
        loop.add_reader(calls.mailbox.fileno(), calls.wake)
    # The calls of one turn of the loop start together, and so leave in one write.
    if not calls.unstarted:
        loop.call_soon(calls.start_all)
    calls.unstarted.append(own := _Call(start, arguments, loop.create_future()))
    try:
        await own.ended
    except asyncio.CancelledError:
        # It ends at once, and only then has let go of the caller's arrays.
        if own.pending is not None and own.pending.number in calls.under_way:
            own.pending.cancel()
            own.ended = loop.create_future()
            await own.ended
        raise
    assert own.pending is not None
    return own.pending.result()


async def in_thread(
    function: Callable[..., _T], *arguments: object, patience: float | None = None
) -> _T:
    """`patience` bounds the wait for a thread.

    Once `function` has begun, a cancelled task tells it to hurry, and ends only after it.
    """
    cancellation, take_callers_stream = _core.Cancellation(), _gpu.current_stream()
    claim = threading.Lock()  # Whoever takes it decides whether `function` runs.

    def run() -> Any:
        if not claim.acquire(blocking=False):
            return None
        take_callers_stream()
        return function(*arguments)

    context = contextvars.copy_context()
    job = asyncio.get_running_loop().run_in_executor(None, context.run, cancellation.run, run)
    try:
        await asyncio.wait([job], timeout=patience)
        if claim.acquire(blocking=False):
            raise DeadlineExceededError("the call took longer than its timeout")
        await asyncio.wait([job])
    except asyncio.CancelledError:
        if not claim.acquire(blocking=False):
            cancellation.cancel()
            await asyncio.gather(job, return_exceptions=True)
        raise
    result: _T = job.result()
    return result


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
