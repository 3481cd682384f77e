"""The client for asyncio. It has the verbs of gatherd.Client."""

import functools
import time
from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractContextManager
from typing import Any, Literal, NoReturn, Self, TypeAlias

from . import _client, _core, _out, _remote
from ._core import Mailbox
from ._errors import InvalidTypeError
from ._event_loop import call, converts_quickly, in_thread, is_small
from ._lazy import Lazy, Write, as_lazy, checked_text
from ._libraries import Array, Unnamed, is_on_host, library_for_handle
from ._outputs import Outputs, library_of_result, unpack
from ._settings import Settings, Tls, checked_seconds, joined
from ._verbs import ClientVerbs, TensorVerbs

__all__ = ["Client", "RemoteTensor", "connect"]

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
    """Any number of tasks may share it.

    Cancelling a task cancels its call, and the task ends once the call has let go of its arrays.
    """

    def __init__(self, blocking: _client.Client) -> None:
        self._blocking = blocking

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
        outputs = await _sorted(values, to)
        core = await self._dialled(timeout)
        returned, stored = await call(Mailbox.run, core, outputs.transaction)
        adopt = functools.partial(RemoteTensor, self)
        if all(map(is_on_host, outputs.libraries)):
            return outputs.wrap(returned, stored, adopt)
        return await in_thread(outputs.wrap, returned, stored, adopt)

    async def explain(
        self, *values: object, to: str | None = None, timeout: float | None = None
    ) -> _core.Explanation:
        outputs = await _sorted(values, to)
        core = await self._dialled(timeout)
        explanation: _core.Explanation = await call(Mailbox.explain, core, outputs.to_explain())
        return explanation

    async def put(
        self,
        x: object,
        name: str | None = None,
        *,
        device: str | None = None,
        timeout: float | None = None,
    ) -> "RemoteTensor":
        lazy = as_lazy(x) if converts_quickly(x) else await in_thread(as_lazy, x)
        handle: RemoteTensor = await self.run(lazy.store(name, device=device), timeout=timeout)
        return handle

    async def tensor(
        self,
        name: str,
        *,
        library: Literal["numpy", "torch"] | None = None,
        timeout: float | None = None,
    ) -> "RemoteTensor":
        handle = await call(Mailbox.open, await self._dialled(timeout), checked_text("name", name))
        return RemoteTensor(self, handle, library_for_handle(handle, library))

    async def tensors(self, *, timeout: float | None = None) -> list["RemoteTensor"]:
        handles = await call(Mailbox.tensors, await self._dialled(timeout))
        return [RemoteTensor(self, handle, Unnamed(handle.convention)) for handle in handles]

    async def drop(
        self, tensor: str | _remote.Handle[Any], *, timeout: float | None = None
    ) -> None:
        which = (
            tensor._handle if isinstance(tensor, _remote.Handle) else checked_text("name", tensor)
        )
        await call(Mailbox.drop, await self._dialled(timeout), which)

    async def devices(self, *, timeout: float | None = None) -> list[_client.Device]:
        devices = await call(Mailbox.devices, await self._dialled(timeout))
        return [_client.Device(*fields) for fields in devices]

    async def close(self) -> None:
        await in_thread(self._blocking.close)

    async def __aenter__(self) -> Self:
        # Connecting has its own limits, and `wait` may be longer than the timeout.
        await in_thread(self._blocking._dialled)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self._blocking,)

    def __repr__(self) -> str:
        return f"aio.{self._blocking!r}"

    async def _dialled(self, timeout: float | None) -> _core.Client:
        blocking = self._blocking
        if blocking._core is not None:
            return blocking._dialled(timeout)
        patience = blocking._settings.timeout if timeout is None else timeout
        if patience is None:
            return await in_thread(blocking._dialled)
        patience = checked_seconds(patience)
        end = time.monotonic() + patience
        return await in_thread(
            lambda: blocking._dialled(max(end - time.monotonic(), 0)), patience=patience
        )

    async def _compute(
        self,
        build: Callable[[], Lazy],
        operands: tuple[object, ...],
        to: str | None,
        out: Array | None,
        timeout: float | None,
    ) -> Array:
        lazy = build() if all(map(converts_quickly, operands)) else await in_thread(build)
        library = lazy._library if to is None and out is None else library_of_result(lazy, to, out)
        core = (timeout is None and self._blocking._core) or await self._dialled(timeout)
        returned = await call(Mailbox.fetch, core, lazy._expr, library.to_gpu)
        result = (
            library.wrap(returned)
            if is_on_host(library)
            else await in_thread(library.wrap, returned)
        )
        if out is None:
            return result
        return _out.fill(out, result) if is_small(out) else await in_thread(_out.fill, out, result)


async def _sorted(values: tuple[object, ...], to: str | None) -> Outputs:
    quick = all(map(converts_quickly, unpack(values)[0]))
    return Outputs(values, to) if quick else await in_thread(Outputs, values, to)


class RemoteTensor(_remote.Handle[Client], TensorVerbs[_Pending]):
    """A tensor on the server, whose ops are awaited: `await table[ids]`."""

    def _compute(
        self,
        build: Callable[[], Lazy],
        operands: tuple[object, ...],
        to: str | None,
        out: Array | None,
        timeout: float | None,
    ) -> _Pending:
        return self._client._compute(build, operands, to, out, timeout)

    async def _write(
        self, build: Callable[[], Write], operands: tuple[object, ...], timeout: float | None
    ) -> None:
        write = build() if all(map(converts_quickly, operands)) else await in_thread(build)
        await self._client.run(write, timeout=timeout)

    def __setitem__(self, key: object, values: object) -> NoReturn:
        raise InvalidTypeError("a write takes a call; use `await tensor.assign(key, values)`")

    def __iter__(self, *_: object, **__: object) -> NoReturn:
        raise InvalidTypeError("reading the elements takes a call; use `await client.run(tensor)`")

    __array__ = __iter__
