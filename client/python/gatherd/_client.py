"""The client, and how to get one."""

import os
import weakref
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Self

from . import _core
from ._errors import InvalidArgumentError
from ._lazy import Lazy, Stored, as_lazy, checked_text, fusing
from ._libraries import NUMPY, Array, library_named
from ._programs import SERVER
from ._remote import RemoteTensor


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


@dataclass(frozen=True, kw_only=True)
class Tls:
    """PEM files: the CA to trust, if not the system's, and the client's own certificate and key.

    `server_name` is the name in the server's certificate, if the address has another.
    """

    ca_file: str | os.PathLike[str] = ""
    cert_file: str | os.PathLike[str] = ""
    key_file: str | os.PathLike[str] = ""
    server_name: str = ""


def connect(
    address: str | None = None,
    *,
    timeout: float | None = None,
    shared_memory: bool = True,
    token: str | None = None,
    tls: Tls | bool | None = None,
    progress: bool = True,
) -> "Client":
    """Connects to "host:port" or "unix:path".

    Without an address, starts a private server that ends with the client. `timeout` bounds each
    call, in seconds. `shared_memory=False` sends everything through gRPC even on one host.
    """
    if timeout is not None and not timeout >= 0:
        raise InvalidArgumentError(f"timeout is {timeout}, but must be at least 0 or None")
    if token is None:
        token = os.environ.get("GATHERD_TOKEN", "")
    tls = Tls() if tls is True else tls
    secure = None
    if tls:
        files = (os.fspath(file or "") for file in (tls.ca_file, tls.cert_file, tls.key_file))
        secure = _core.TlsOptions(*files, tls.server_name or "")
    secret = token.encode(errors="backslashreplace")
    options = _core.ClientOptions(timeout, bool(shared_memory), secret, secure, bool(progress))
    if address is None:
        return Client(_core.Client.start_private(str(SERVER), options))
    return Client(_core.Client.connect(checked_text("address", address), options))


class Client:
    """A connection to a server. Threads may share it, and their calls overlap.

    Wherever a method takes a tensor, it may be an ndarray, a torch tensor, a list, a RemoteTensor
    or a Lazy. The result has the type, and follows the rules, of the data's library.
    """

    def __init__(self, core: _core.Client) -> None:
        self._core = core
        self._finalizer = weakref.finalize(self, core.close)

    @property
    def address(self) -> str:
        return self._core.address

    @property
    def transport(self) -> Literal["shared_memory", "grpc"]:
        """How large tensors travel."""
        return "shared_memory" if self._core.uses_shared_memory else "grpc"

    def index(self, x: object, key: object, *, device: str | None = None) -> Array:
        """Returns x[key]."""
        return self.run(as_lazy(x).index(key, device=device))

    def index_select(
        self, x: object, dim: int, index: object, *, device: str | None = None
    ) -> Array:
        """Returns the positions `index` along axis `dim`."""
        return self.run(as_lazy(x).index_select(dim, index, device=device))

    def tril(self, x: object, diagonal: int = 0, *, device: str | None = None) -> Array:
        """Zeroes what lies above a diagonal of the last two axes."""
        return self.run(as_lazy(x).tril(diagonal, device=device))

    def triu(self, x: object, diagonal: int = 0, *, device: str | None = None) -> Array:
        """Zeroes what lies below a diagonal of the last two axes."""
        return self.run(as_lazy(x).triu(diagonal, device=device))

    def lazy(self, x: object) -> Lazy:
        """Starts an expression."""
        return as_lazy(x)

    def fuse(self, name: str | None = None) -> AbstractContextManager[None]:
        """Asks that the steps built in a `with` block, on this thread, become one group.

        An unnamed block inside another joins it. Blocks of the same name are one scope.
        """
        return fusing(name)

    def run(self, *values: object) -> Any:
        """Computes expressions in one round trip. One gives an array, and several a tuple.

        Each `lazy.store()` gives a RemoteTensor instead; those appear together or not at all.
        """
        outputs, exprs, stores = _sort_outputs(values)
        returned, stored = self._core.run(exprs, stores)
        results, handles = iter(returned), iter(stored)
        answers = [
            RemoteTensor(self, next(handles), output._library)
            if isinstance(output, Stored)
            else output._library.wrap(*next(results))
            for output in outputs
        ]
        return answers[0] if len(answers) == 1 else tuple(answers)

    def explain(self, *values: object) -> _core.Explanation:
        """Says how `run` would go about it: the groups, their kernels and the bytes moved."""
        _, exprs, stores = _sort_outputs(values)
        return self._core.explain(exprs, stores)

    def put(self, x: object, name: str | None = None, *, device: str | None = None) -> RemoteTensor:
        """Keeps a tensor on the server, atomically replacing any of the same name.

        A named tensor stays until it is dropped. An unnamed one goes with its handle or client.
        """
        handle: RemoteTensor = self.run(as_lazy(x).store(name, device=device))
        return handle

    def tensor(self, name: str, *, library: Literal["numpy", "torch"] = "numpy") -> RemoteTensor:
        """Opens a named tensor."""
        return RemoteTensor(
            self, self._core.open(checked_text("name", name)), library_named(library)
        )

    def tensors(self) -> list[RemoteTensor]:
        """Lists the named tensors, sorted by name."""
        return [RemoteTensor(self, handle, NUMPY) for handle in self._core.tensors()]

    def drop(self, tensor: str | RemoteTensor) -> None:
        """Removes a tensor from the server."""
        if isinstance(tensor, RemoteTensor):
            self._core.drop(tensor._handle)
        else:
            self._core.drop(checked_text("name", tensor))

    def devices(self) -> list[Device]:
        return [Device(*fields) for fields in self._core.devices()]

    def close(self) -> None:
        """Frees the unnamed tensors and stops a private server. Results stay valid."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self.address!r})"


def _sort_outputs(
    values: tuple[object, ...],
) -> tuple[list[Lazy | Stored], list[_core.Expr], list[_core.Store]]:
    """Returns all of them in order, then those to return, then those to store."""
    outputs: list[Lazy | Stored] = []
    exprs, stores = [], []
    for value in values:
        if isinstance(value, Stored):
            stores.append(value._store)
        else:
            value = as_lazy(value)
            exprs.append(value._expr)
        outputs.append(value)
    return outputs, exprs, stores
