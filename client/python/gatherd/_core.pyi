from collections.abc import Callable
from enum import Enum
from types import EllipsisType
from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

DTYPES: dict[str, int]
BAG_MODES: dict[str, int]

_T = TypeVar("_T")

KeyItem: TypeAlias = int | slice | EllipsisType | Expr | None

class Bytes:
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Convention(Enum):
    NUMPY = 0
    TORCH = 1
    BOTH = 2

class OpOptions:
    def __init__(self, device: str, convention: Convention, scope: str, /) -> None: ...

class Handle:
    name: str
    device: str
    generation: int
    convention: Convention
    dtype: int
    shape: tuple[int, ...]

class Expr:
    def __init__(self, handle: Handle, /) -> None: ...
    @staticmethod
    def from_bytes(data: NDArray[Any], dtype: int, shape: tuple[int, ...], /) -> Expr: ...
    @staticmethod
    def copied_from(address: int, dtype: int, shape: tuple[int, ...], /) -> Expr: ...
    @staticmethod
    def from_array(data: NDArray[Any], dtype: int, /) -> Expr | None: ...
    @staticmethod
    def from_strided(data: NDArray[Any], dtype: int, big_endian: bool, /) -> Expr: ...
    @property
    def dtype(self) -> int: ...
    def index(self, key: list[KeyItem], options: OpOptions, /) -> Expr: ...
    def index_select(self, dim: int, index: Expr, options: OpOptions, /) -> Expr: ...
    def gather(self, dim: int, index: Expr, options: OpOptions, /) -> Expr: ...
    def embedding_bag(
        self,
        indices: Expr,
        offsets: Expr | None,
        mode: int,
        weights: Expr | None,
        include_last_offset: bool,
        padding_idx: int | None,
        options: OpOptions,
        /,
    ) -> Expr: ...
    def tril(self, diagonal: int, options: OpOptions, /) -> Expr: ...
    def triu(self, diagonal: int, options: OpOptions, /) -> Expr: ...

class GpuTensor:
    dtype: int
    shape: tuple[int, ...]
    gpu: int
    def export(self, as_uint8: bool, /) -> Any: ...

class ToGpu:
    def __init__(self, gpu: int, or_host: bool, /) -> None: ...

Result: TypeAlias = tuple[Bytes, int, tuple[int, ...]] | GpuTensor

def gpu_expr(
    owner: object, address: int, dtype: int, shape: tuple[int, ...], gpu: int, stream: int, /
) -> Expr: ...
def dlpack_expr(capsule: object, /) -> Expr | None: ...
def check_gpu(gpu: int, /) -> None: ...

class Store:
    def __init__(self, value: Expr, name: str, device: str, origin: Convention, /) -> None: ...

class Write:
    def __init__(self, where: Expr, values: Expr, alpha: float | None, /) -> None: ...

class Transaction:
    def __init__(
        self, exprs: list[Expr], stores: list[Store], writes: list[Write], to: ToGpu | None, /
    ) -> None: ...

class Pass:
    step: int
    op: str
    shape: tuple[int, ...]
    device: str
    reason: str
    allocated: bool
    kernel: str
    bytes_moved: int
    index_bytes: int

class Group:
    scope: str
    steps: list[int]
    passes: list[Pass]

class Explanation:
    groups: list[Group]
    gpu_route: str

class Cancellation:
    def run(self, function: Callable[[], _T], /) -> _T: ...
    def cancel(self) -> None: ...

class TlsOptions:
    def __init__(
        self, ca_file: str, cert_file: str, key_file: str, server_name: str, /
    ) -> None: ...

class ClientOptions:
    def __init__(
        self,
        timeout: float | None,
        shared_memory: bool,
        token: bytes,
        tls: TlsOptions | None,
        progress: bool,
        wait: float | None,
        relay_program: str,
        /,
    ) -> None: ...

class Client:
    address: str
    uses_replicas: bool
    uses_shared_memory: bool
    @staticmethod
    def connect(address: str, options: ClientOptions, /) -> Client: ...
    @staticmethod
    def start_private(program: str, options: ClientOptions, /) -> Client: ...
    def with_timeout(self, seconds: float, /) -> Client: ...
    def run(self, transaction: Transaction, /) -> tuple[list[Result], list[Handle]]: ...
    def explain(self, transaction: Transaction, /) -> Explanation: ...
    def fetch(self, expr: Expr, to: ToGpu | None, /) -> Result: ...
    def open(self, name: str, /) -> Handle: ...
    def tensors(self) -> list[Handle]: ...
    def drop(self, tensor: str | Handle, /) -> None: ...
    def devices(self) -> list[tuple[Any, ...]]: ...
    def close(self) -> None: ...

class PendingCall:
    number: int
    def cancel(self) -> None: ...
    def result(self) -> Any: ...

class RowLookup:
    def __init__(self, client: Client, table: Handle, options: OpOptions, /) -> None: ...
    def run(self, ids: object, dtype: int, /) -> Result | None:
        """Gives None unless the array is in C order."""

class RowWriter:
    def __init__(self, client: Client, table: Handle, options: OpOptions, /) -> None: ...
    def assign(self, ids: object, id_dtype: int, rows: object, row_dtype: int, /) -> bool:
        """Does nothing, and gives False, unless both arrays are in C order."""

class Mailbox:
    def fileno(self) -> int: ...
    def take(self) -> list[int]: ...
    def run(self, client: Client, transaction: Transaction, /) -> PendingCall: ...
    def explain(self, client: Client, transaction: Transaction, /) -> PendingCall: ...
    def fetch(self, client: Client, expr: Expr, to: ToGpu | None, /) -> PendingCall: ...
    def open(self, client: Client, name: str, /) -> PendingCall: ...
    def tensors(self, client: Client, /) -> PendingCall: ...
    def drop(self, client: Client, tensor: str | Handle, /) -> PendingCall: ...
    def devices(self, client: Client, /) -> PendingCall: ...
