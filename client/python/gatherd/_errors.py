"""Exceptions. Each is a gatherd.Error, and the built-in that NumPy's users would catch."""

from enum import Enum
from typing import NoReturn


class Error(Exception):
    """The base of all that gatherd raises."""

    request_id: str | None = None
    """What to look for in the server's log, if the error came from there."""

    reason: str | None = None
    """Such as "out_of_memory", where the class has several causes."""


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
    """The server, a device or a shard cannot be reached for now."""


class ClosedError(Error, ValueError):
    """The client is closed."""


class FailedPreconditionError(Error, RuntimeError):
    """The server is in no state to do this, as when it is read-only or its shards disagree."""


class PermissionDeniedError(Error, PermissionError):
    """The token is missing or wrong, or does not allow this call."""


class DeviceError(Error, RuntimeError):
    """This request made a device fault."""


_BY_GRPC_CODE: dict[int, type[Error]] = {
    3: InvalidArgumentError,
    4: DeadlineExceededError,
    5: NotFoundError,
    7: PermissionDeniedError,
    8: ResourceExhaustedError,
    9: FailedPreconditionError,
    11: OutOfRangeError,
    14: UnavailableError,
    16: PermissionDeniedError,
}

_BY_REASON: dict[str, type[Error]] = {
    "CLOSED": ClosedError,
    "DEVICE_FAULT": DeviceError,
    "INVALID_KEY": InvalidKeyError,
}


def raise_status(code: int, message: bytes, reason: Enum, request_id: str) -> NoReturn:
    """Called by _core when a call fails."""
    kind = _BY_REASON.get(reason.name) or _BY_GRPC_CODE.get(code, Error)
    raise _identified(kind(message.decode(errors="replace")), reason, request_id)


# Apart, since a frame that named its own exception would keep the call's arrays in a cycle.
def _identified(error: Error, reason: Enum, request_id: str) -> Error:
    if reason.value:
        error.reason = reason.name.lower()
    if request_id:
        error.request_id = request_id
        error.add_note(f"The server's log knows this request as {request_id}.")
    return error
