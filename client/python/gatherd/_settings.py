"""The arguments of `connect`, which are all that a pickled client holds."""

import math
import os
from dataclasses import dataclass, field, fields, replace
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self

from . import _core
from ._errors import InvalidArgumentError, InvalidTypeError
from ._lazy import checked_text
from ._programs import CONTROL, SERVER


@dataclass(frozen=True, kw_only=True)
class Tls:
    """PEM files: the CA to trust, if not the system's, and the client's own certificate and key.

    `server_name` is the name in the server's certificate, if the address has another.
    """

    ca_file: str | os.PathLike[str] | None = None
    cert_file: str | os.PathLike[str] | None = None
    key_file: str | os.PathLike[str] | None = None
    server_name: str | None = None


@dataclass(frozen=True)
class Settings:
    address: str | None
    timeout: float | None
    shared_memory: bool
    token: str | None = field(repr=False)
    tls: Tls | bool | None
    progress: bool
    wait: float | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle may end up in a checkpoint. An empty token says to send none, and is no secret.
        return _reduce_with_token(replace(self, token="" if self.token == "" else None))

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def dial(self, timeout: float | None = None) -> _core.Client:
        """`timeout` is that of the call which needs the connection."""
        if timeout is not None:
            own = math.inf if self.timeout is None else checked_seconds(self.timeout)
            return replace(self, timeout=timeout, wait=None).dial().with_timeout(own)
        options = _core.ClientOptions(
            None if self.timeout is None else checked_seconds(self.timeout),
            bool(self.shared_memory),
            self._token_bytes(),
            self._tls_options(),
            bool(self.progress),
            None if self.wait is None else checked_seconds(self.wait, "wait"),
            str(CONTROL),
        )
        if self.address is None:
            return _core.Client.start_private(str(SERVER), options)
        return _core.Client.connect(checked_text("address", self.address), options)

    def _token_bytes(self) -> bytes:
        token = os.environ.get("GATHERD_TOKEN", "") if self.token is None else self.token
        if not isinstance(token, str):
            raise InvalidTypeError(f"token has type {type(token).__name__}, but must be a string")
        # An encoding error would carry the token; the core refuses it without quoting it.
        return token.encode(errors="surrogatepass")

    def _tls_options(self) -> _core.TlsOptions | None:
        if self.tls is None or self.tls is False:
            return None
        tls = Tls() if self.tls is True else self.tls
        if not isinstance(tls, Tls):
            raise InvalidTypeError(f"tls has type {type(tls).__name__}, but must be Tls or bool")
        ca, cert, key = (os.fspath(f or "") for f in (tls.ca_file, tls.cert_file, tls.key_file))
        return _core.TlsOptions(ca, cert, key, checked_text("server_name", tls.server_name or ""))


def _reduce_with_token(settings: Settings) -> tuple[Any, ...]:
    return Settings, tuple(getattr(settings, each.name) for each in fields(settings))


# What multiprocessing pickles goes straight to another process, such as a DataLoader's worker.
ForkingPickler.register(Settings, _reduce_with_token)


def joined(address: str | list[str] | tuple[str, ...] | None) -> str | None:
    """Spells a list of replicas as the core does."""
    if not isinstance(address, list | tuple):
        return address
    if not address:
        raise InvalidArgumentError("the list of replicas is empty")
    return ",".join(checked_text("an address", entry) for entry in address)


def checked_seconds(seconds: float, name: str = "timeout") -> float:
    if not hasattr(seconds, "__float__"):
        raise InvalidTypeError(f"{name} is {seconds!r}, but must be a number of seconds or None")
    if not seconds >= 0:
        raise InvalidArgumentError(f"{name} is {seconds}, but must be at least 0 or None")
    return float(seconds)
