"""The client for asyncio. It has the verbs of gatherd.Client, which it runs on a few threads."""

import asyncio
import contextvars
import os
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, Literal, NoReturn, Self, TypeAlias, TypeVar

from . import _client, _core, _gpu, _remote
from ._errors import DeadlineExceededError, InvalidTypeError, UnavailableError
from ._lazy import Lazy
from ._libraries import Array
from ._settings import Settings, Tls, checked_seconds, joined
from ._verbs import ClientVerbs, TensorVerbs

__all__ = ["Client", "RemoteTensor", "connect"]

_MAX_CALLS_UNDER_WAY = 8

_T = TypeVar("_T")
_Pending: TypeAlias = Coroutine[Any, Any, Array]


def connect(
    address: str | list[str] | tuple[str, ...] | None = None,
    *,
    timeout: float | None = None,
    shared_memory: bool = True,
    token: str | None = None,
    tls: Tls | bool | None = None,
    wait: float | None = None,
) -> "Client":
    """As gatherd.connect. Await the result, or use it in an `async with` block."""
    settings = Settings(
        joined(address), timeout, shared_memory, token, tls, progress=False, wait=wait
    )
    return Client(_client.Client(settings))


class Client(ClientVerbs[_Pending]):
    """Eight calls are under way at a time; the wait of any others counts towards their timeout.

    Cancelling a task cancels its call, and the task ends once the call has let go of its arrays.
    """

    def __init__(self, blocking: _client.Client) -> None:
        self._blocking = blocking
        self._pools: dict[int, ThreadPoolExecutor] = {}  # By process, as threads do not fork.

    @property
    def address(self) -> str:
        return self._blocking.address

    @property
    def transport(self) -> Literal["shared_memory", "grpc"]:
        return self._blocking.transport

    def lazy(self, x: object) -> Lazy:
        return self._blocking.lazy(x)

    def fuse(self, name: str | None = None) -> AbstractContextManager[None]:
        return self._blocking.fuse(name)

    async def run(
        self, *values: object, to: str | None = None, timeout: float | None = None
    ) -> Any:
        answers = await self._call(self._blocking.run, timeout, *values, to=to)
        adopted = [
            self._adopt(answer) if isinstance(answer, _remote.RemoteTensor) else answer
            for answer in ([answers] if len(values) == 1 else answers)
        ]
        return adopted[0] if len(values) == 1 else tuple(adopted)

    async def explain(
        self, *values: object, to: str | None = None, timeout: float | None = None
    ) -> _core.Explanation:
        return await self._call(self._blocking.explain, timeout, *values, to=to)

    async def put(
        self,
        x: object,
        name: str | None = None,
        *,
        device: str | None = None,
        timeout: float | None = None,
    ) -> "RemoteTensor":
        return self._adopt(await self._call(self._blocking.put, timeout, x, name, device=device))

    async def tensor(
        self,
        name: str,
        *,
        library: Literal["numpy", "torch"] | None = None,
        timeout: float | None = None,
    ) -> "RemoteTensor":
        return self._adopt(await self._call(self._blocking.tensor, timeout, name, library=library))

    async def tensors(self, *, timeout: float | None = None) -> list["RemoteTensor"]:
        return list(map(self._adopt, await self._call(self._blocking.tensors, timeout)))

    async def drop(
        self, tensor: str | _remote.Handle[Any], *, timeout: float | None = None
    ) -> None:
        await self._call(self._blocking.drop, timeout, tensor)

    async def devices(self, *, timeout: float | None = None) -> list[_client.Device]:
        return await self._call(self._blocking.devices, timeout)

    async def close(self) -> None:
        # Not on our own threads, which may all be waiting for this.
        await asyncio.to_thread(self._blocking.close)
        self._pools.clear()

    async def __aenter__(self) -> Self:
        # Connecting has its own limits, and `wait` may be longer than the timeout.
        await self._run(self._blocking._dialled, None)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self._blocking,)

    def __repr__(self) -> str:
        return f"aio.{self._blocking!r}"

    def _compute(
        self, build: Callable[[], Lazy], to: str | None, out: Array | None, timeout: float | None
    ) -> _Pending:
        return self._call(self._blocking._compute, timeout, build, to, out)

    def _adopt(self, tensor: _remote.RemoteTensor) -> "RemoteTensor":
        return RemoteTensor(self, tensor._handle, tensor._library)

    def _pool(self) -> ThreadPoolExecutor:
        if (pid := os.getpid()) not in self._pools:
            self._pools[pid] = ThreadPoolExecutor(_MAX_CALLS_UNDER_WAY, "gatherd")
        return self._pools[pid]

    async def _call(
        self, verb: Callable[..., _T], timeout: float | None, /, *args: object, **kwargs: object
    ) -> _T:
        patience = self._blocking._settings.timeout if timeout is None else checked_seconds(timeout)
        take_callers_stream = _gpu.current_stream()

        def call() -> _T:
            take_callers_stream()
            return verb(*args, timeout=timeout, **kwargs)

        return await self._run(call, patience)

    async def _run(self, call: Callable[[], _T], patience: float | None) -> _T:
        cancellation = _core.Cancellation()
        job = self._pool().submit(contextvars.copy_context().run, cancellation.run, call)
        try:
            await _wait_for(job, patience)
        finally:
            if late := not job.done():
                cancellation.cancel()
                job.cancel()
                await _wait_for(job, None)
        # A server that stayed out of reach is the cause, as for the blocking client.
        if late and (job.cancelled() or not isinstance(job.exception(), UnavailableError | None)):
            raise DeadlineExceededError("the call took longer than its timeout")
        return job.result()


async def _wait_for(job: Future[Any], timeout: float | None) -> None:
    """As asyncio.wait on a wrapped job, which takes one more turn of the loop."""
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    job.add_done_callback(lambda _: loop.call_soon_threadsafe(wake))
    if timeout is not None:
        timer = loop.call_later(timeout, wake)
        woken.add_done_callback(lambda _: timer.cancel())
    await woken


class RemoteTensor(_remote.Handle[Client], TensorVerbs[_Pending]):
    """A tensor on the server, whose ops are awaited: `await table[ids]`."""

    def _compute(
        self, build: Callable[[], Lazy], to: str | None, out: Array | None, timeout: float | None
    ) -> _Pending:
        return self._client._compute(build, to, out, timeout)

    def __iter__(self, *_: object, **__: object) -> NoReturn:
        raise InvalidTypeError("reading the elements takes a call; use `await client.run(tensor)`")

    __array__ = __iter__
