"""The Python client of gatherd, which runs indexing ops over gRPC."""

from . import aio
from ._client import Client, Device, connect
from ._core import Explanation
from ._errors import (
    ClosedError,
    DeadlineExceededError,
    DeviceError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidKeyError,
    InvalidTypeError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
)
from ._gpu import GpuArray
from ._lazy import Lazy, Stored, Write
from ._remote import RemoteTensor
from ._settings import Tls

__all__ = [
    "Client",
    "ClosedError",
    "DeadlineExceededError",
    "Device",
    "DeviceError",
    "Error",
    "Explanation",
    "FailedPreconditionError",
    "GpuArray",
    "InvalidArgumentError",
    "InvalidKeyError",
    "InvalidTypeError",
    "Lazy",
    "NotFoundError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "RemoteTensor",
    "ResourceExhaustedError",
    "Stored",
    "Tls",
    "UnavailableError",
    "Write",
    "aio",
    "connect",
]
