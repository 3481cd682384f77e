"""The `out=` of the ops. It is written only once the whole result has arrived and fits."""

import numpy as np

from ._errors import InvalidArgumentError, InvalidTypeError
from ._libraries import (
    NUMPY,
    Array,
    Library,
    dtype_name,
    is_torch_tensor,
    library_named,
    library_of,
)


def library_for(out: Array) -> Library:
    """Checks all that can be known before the call."""
    if isinstance(out, np.ndarray):
        if not out.flags.writeable:
            raise InvalidArgumentError("out is read-only")
        return NUMPY
    if not is_torch_tensor(out):
        raise InvalidTypeError(
            f"out has type {type(out).__name__}, but must be an ndarray or a torch tensor"
        )
    return library_of(out) if out.is_cuda else library_named("torch")


def fill(out: Array, result: Array) -> Array:
    if (has := dtype_name(out.dtype)) != (needs := dtype_name(result.dtype)):
        raise InvalidTypeError(f"out has dtype {has}, but the result has {needs}")
    if out.shape != result.shape:
        raise InvalidArgumentError(
            f"out has shape {tuple(out.shape)}, but the result has {tuple(result.shape)}"
        )
    try:
        out[...] = result
    except RuntimeError as error:  # PyTorch's, as for a leaf that needs a gradient.
        raise InvalidArgumentError(f"cannot write to out: {error}") from None
    return out
