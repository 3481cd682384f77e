"""The client, and how to get one."""

import functools
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from . import _core, _out
from ._errors import ClosedError
from ._lazy import Lazy, as_lazy, checked_text, fusing
from ._libraries import Array, Unnamed, library_for_handle
from ._outputs import Outputs, library_of_result
from ._remote import Handle, RemoteTensor
from ._settings import Settings, Tls, checked_seconds, joined
from ._tracers import hide_from_compiler
from ._verbs import ClientVerbs


@dataclass(frozen=True)
class Device:
    """One of the server's devices. Memory is in bytes."""

    name: str
    health: Literal["ready", "starting", "unavailable"]
    last_fault: str
    restarts: int
    memory_used: int
    memory_limit: int
    bytes_uploaded: int
    bytes_downloaded: int
    bytes_allocated: int
    uuid: str = ""


def connect(
    address: str | list[str] | tuple[str, ...] | None = None,
    *,
    timeout: float | None = None,
    shared_memory: bool = True,
    token: str | None = None,
    tls: Tls | bool | None = None,
    progress: bool = True,
    wait: float | None = None,
) -> "Client":
    """Connects to "host:port" or "unix:path", or to replicas: a list, or "dns:///name:port".

    Without an address, starts a private server that ends with the client. `timeout` bounds each
    call, in seconds. `shared_memory=False` sends everything through gRPC even on one host.
    `token` defaults to $GATHERD_TOKEN. `progress` draws a bar during a long transfer, if stderr
    is a terminal. `wait` is how many seconds to wait for a server that is still starting.
    """
    client = Client(Settings(joined(address), timeout, shared_memory, token, tls, progress, wait))
    client._dialled()
    return client


class Client(ClientVerbs[Array]):
    """A connection to a server. Threads may share it, and their calls overlap.

    Wherever a method takes a tensor, it may be an ndarray, a torch tensor, a list, a RemoteTensor
    or a Lazy. The result has the type, and follows the rules, of the data's library; given `out`,
    it is copied there. `device` is where the server computes, and `to` the caller's own device on
    which the result arrives. A call's own `timeout` takes the place of the client's.

    A pickled copy connects on first use, and owns nothing of the original's. It has the token only
    if multiprocessing pickled it.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._core: _core.Client | None = None
        self._closed = False
        hide_from_compiler(type(self), Lazy)

    @property
    def address(self) -> str:
        return self._settings.address or self._dialled().address

    @property
    def transport(self) -> Literal["shared_memory", "grpc"]:
        """How large tensors travel."""
        return "shared_memory" if self._dialled().uses_shared_memory else "grpc"

    def lazy(self, x: object) -> Lazy:
        """Starts an expression."""
        return as_lazy(x)

    def fuse(self, name: str | None = None) -> AbstractContextManager[None]:
        """Asks that the steps built in a `with` block, on this thread, become one group.

        An unnamed block inside another joins it. Blocks of the same name are one scope.
        """
        return fusing(name)

    def run(self, *values: object, to: str | None = None, timeout: float | None = None) -> Any:
        """Computes expressions in one round trip. One gives an array, and several a tuple.

        A list or a dict of them gives a list or a dict. Each `lazy.store()` gives a RemoteTensor
        instead, and each write None. Those take effect together or not at all, and the expressions
        see the tensors as they were before.
        """
        outputs = Outputs(values, to)
        answered = self._dialled(timeout).run(outputs.transaction)
        return outputs.wrap(*answered, functools.partial(RemoteTensor, self))

    def explain(
        self, *values: object, to: str | None = None, timeout: float | None = None
    ) -> _core.Explanation:
        """Says how `run` would go about it: the groups, their kernels and the bytes moved."""
        return self._dialled(timeout).explain(Outputs(values, to).to_explain())

    def put(
        self,
        x: object,
        name: str | None = None,
        *,
        device: str | None = None,
        timeout: float | None = None,
    ) -> RemoteTensor:
        """Keeps a tensor on the server, atomically replacing any of the same name.

        A named tensor stays until it is dropped. An unnamed one goes with its handle or client.
        """
        handle: RemoteTensor = self.run(as_lazy(x).store(name, device=device), timeout=timeout)
        return handle

    def tensor(
        self,
        name: str,
        *,
        library: Literal["numpy", "torch"] | None = None,
        timeout: float | None = None,
    ) -> RemoteTensor:
        """Opens a named tensor, whose results then have the type and the rules of `library`.

        Without one they are NumPy's. But if the tensor or the key came from PyTorch, an op on
        which the two disagree is refused.
        """
        handle = self._dialled(timeout).open(checked_text("name", name))
        return RemoteTensor(self, handle, library_for_handle(handle, library))

    def tensors(self, *, timeout: float | None = None) -> list[RemoteTensor]:
        """Lists the named tensors, sorted by name."""
        handles = self._dialled(timeout).tensors()
        return [RemoteTensor(self, handle, Unnamed(handle.convention)) for handle in handles]

    def drop(self, tensor: str | Handle[Any], *, timeout: float | None = None) -> None:
        """Removes a tensor from the server."""
        if isinstance(tensor, Handle):
            self._dialled(timeout).drop(tensor._handle)
        else:
            self._dialled(timeout).drop(checked_text("name", tensor))

    def devices(self, *, timeout: float | None = None) -> list[Device]:
        return [Device(*fields) for fields in self._dialled(timeout).devices()]

    def close(self) -> None:
        """Frees the unnamed tensors and stops a private server. Results stay valid."""
        self._closed = True
        if self._core is not None:
            self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (replace(self._settings, address=self.address),)

    def __repr__(self) -> str:
        if self._core is None:
            state = "closed" if self._closed else "not connected yet"
            return f"Client({self._settings.address!r}, {state})"
        facts = {
            "private": self._settings.address is None,
            "replicas": self._core.uses_replicas,
            "tls": self._settings.tls and not self.address.startswith("unix"),
            "closed" if self._closed else f"transport={self.transport!r}": True,
        }
        return f"Client({self.address!r}, {', '.join(fact for fact in facts if facts[fact])})"

    def _dialled(self, timeout: float | None = None) -> _core.Client:
        if self._core is None:
            if self._closed:
                raise ClosedError("the client is closed")
            core = self._settings.dial(timeout)
            if self._core is None:  # Another thread may have been quicker.
                self._core = core
                weakref.finalize(self, core.close)
            else:
                core.close()
        return self._core if timeout is None else self._core.with_timeout(checked_seconds(timeout))

    def _compute(
        self,
        build: Callable[[], Lazy],
        operands: tuple[object, ...],
        to: str | None,
        out: Array | None,
        timeout: float | None,
    ) -> Array:
        lazy = build()
        library = library_of_result(lazy, to, out)
        result = library.wrap(self._dialled(timeout).fetch(lazy._expr, library.to_gpu))
        return result if out is None else _out.fill(out, result)
