"""Exceptions. Each is a gatherd.Error, and the built-in that NumPy's users would catch."""

from typing import NoReturn


class Error(Exception):
    """The base of all that gatherd raises."""


class OutOfRangeError(Error, IndexError):
    """An index value lies outside its axis."""


class InvalidArgumentError(Error, ValueError):
    """The request is at fault in some other way."""


class InvalidKeyError(InvalidArgumentError, IndexError):
    """A key, an index or a dim does not fit the tensor."""


class InvalidTypeError(Error, TypeError):
    """An argument has a type or dtype that cannot be sent."""


class NotFoundError(Error, KeyError):
    """There is no such tensor or device."""

    # KeyError would print the message in quotes.
    __str__ = Exception.__str__


class ResourceExhaustedError(Error, MemoryError):
    """The request is past a limit, or memory has run out."""


class DeadlineExceededError(Error, TimeoutError):
    """The call took longer than its timeout."""


class UnavailableError(Error, ConnectionError):
    """The server or a device cannot be reached for now."""


class ClosedError(Error, ValueError):
    """The client is closed, or belongs to the process that this one was forked from."""


class DeviceError(Error, RuntimeError):
    """This request made a device fault."""


_BY_GRPC_CODE: dict[int, type[Error]] = {
    3: InvalidArgumentError,
    4: DeadlineExceededError,
    5: NotFoundError,
    8: ResourceExhaustedError,
    9: ClosedError,
    11: OutOfRangeError,
    13: DeviceError,
    14: UnavailableError,
}


def raise_status(code: int, message: bytes, invalid_key: bool) -> NoReturn:
    """Called by _core when a call fails."""
    kind = InvalidKeyError if invalid_key else _BY_GRPC_CODE.get(code, Error)
    raise kind(message.decode(errors="replace"))
