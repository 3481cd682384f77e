"""A Hypothesis strategy for mixed and invalid keys, and an oracle for each convention."""

import math

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

SEEDED = settings(derandomize=True, database=None, deadline=None)
INDEX_DTYPES = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]

shapes = st.lists(st.sampled_from([0, 1, 2, 2, 3, 3, 4, 5]), max_size=5).map(tuple)


def rarely(draw):
    return draw(st.integers(0, 19)) == 19


def array_of(draw, elements, shape, dtype):
    size = math.prod(shape)
    values = draw(st.lists(elements, min_size=size, max_size=size))
    return np.array(values, dtype).reshape(shape)


def positions(draw, size, signed=True):
    reach = max(size + rarely(draw), 1)
    return st.integers(-reach if signed else 0, reach - 1)


@st.composite
def keys(draw, shape, index_dtypes=INDEX_DTYPES, steps=(None, 1, 2, 3, -1, -2, 2**63 - 1)):
    """Follows the shape, so that most keys are valid, and now and then departs from it."""
    common = draw(st.lists(st.sampled_from([1, 2, 2, 3, 3, 0]), min_size=1, max_size=3))
    kinds = ["int", "slice", "slice", "array", "array", "array", "mask", "none", "...", "bool"]
    key, left = [], list(shape)
    for _ in range(draw(st.integers(0, len(shape) + 2))):
        kind = draw(st.sampled_from(kinds))
        if kind in ("int", "slice", "array"):
            if not left and not rarely(draw):
                continue
            size = left.pop(0) if left else 1
        if kind == "int":
            key.append(draw(positions(draw, size)))
        elif kind == "slice":
            bound = st.none() | st.integers(-size - 2, size + 2)
            step = 0 if rarely(draw) and rarely(draw) else draw(st.sampled_from(steps))
            key.append(slice(draw(bound), draw(bound), step))
        elif kind == "array":
            own = [draw(st.sampled_from([n, n, 1])) + rarely(draw) for n in common]
            own = own[draw(st.integers(0, len(own))) :]
            dtype = "float32" if own and rarely(draw) else draw(st.sampled_from(index_dtypes))
            key.append(array_of(draw, positions(draw, size, dtype[0] != "u"), own, dtype))
        elif kind == "mask":
            rank = draw(st.integers(0, min(len(left), 3)))
            own = [left.pop(0) + rarely(draw) for _ in range(rank)]
            key.append(array_of(draw, st.booleans(), own, bool))
        elif kind == "...":
            if not any(item is ... for item in key) or rarely(draw):
                key.append(...)
                del left[: draw(st.integers(0, len(left)))]
        else:
            key.append(None if kind == "none" else draw(st.booleans()))
    return tuple(key)


def numpy_index(x, key):
    """x[key], except that bad values are refused even if another axis empties the result."""
    result = np.asarray(x[key])
    arrays = [item for item in key if np.ndim(item) > 0 or np.asarray(item).dtype == bool]
    lengths = [(np.count_nonzero(a),) if np.asarray(a).dtype == bool else a.shape for a in arrays]
    if result.size > 0 or 0 in np.broadcast_shapes(*lengths):
        return result
    for axis, item in axes_of(x, key):
        if np.ndim(item) > 0 and item.dtype != bool:
            values = item.astype(np.int64)
            if ((values < -x.shape[axis]) | (values >= x.shape[axis])).any():
                raise IndexError("out of range")
    return result


def torch_rule_index(x, key):
    """PyTorch's convention in NumPy's terms: basic items first, then the arrays."""
    numpy_index(x, key)  # The same keys are errors in both.
    basic, advanced = [], []
    for _, item in axes_of(x, key):
        if item is None or isinstance(item, slice):
            basic.append(item)
            advanced.append(slice(None))
        elif np.asarray(item).dtype == bool or np.ndim(item) > 0:
            basic += [slice(None)] * axes_taken(item)
            advanced.append(item)
        else:
            basic.append(int(item))
    return np.asarray(x[(*basic, ...)][tuple(advanced)])


def axes_taken(item):
    if item is None or item is ...:
        return 0
    return np.ndim(item) if np.asarray(item).dtype == bool else 1


def axes_of(x, key):
    """Yields each item with its first axis, and the ellipsis as slices."""
    spare = x.ndim - sum(map(axes_taken, key))
    axis = 0
    for item in key:
        for expanded in [slice(None)] * spare if item is ... else [item]:
            yield axis, expanded
            axis += axes_taken(expanded)
