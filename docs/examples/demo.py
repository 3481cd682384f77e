"""Starts a private server, runs the three ops and checks them against NumPy."""

import numpy as np
from numpy.typing import NDArray

import gatherd


def show(call: str, result: NDArray[np.float32], expected: NDArray[np.float32]) -> None:
    np.testing.assert_array_equal(result, expected, strict=True)
    print(f"{call}  (equals NumPy's)\n{result}\n")


with gatherd.connect() as gd:
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    table = gd.put(x, name="table")
    print(f"{table}\n{x}\n")

    show("table[[2, 0], 1::2]", table[[2, 0], 1::2], x[[2, 0], 1::2])
    show("table.index_select(1, [3, 0])", table.index_select(1, [3, 0]), x[:, [3, 0]])
    show("gd.tril(x)", gd.tril(x), np.tril(x))
    try:
        table.index_select(0, [1, 7])
    except IndexError as error:
        print(f"table.index_select(0, [1, 7])\nIndexError: {error}")
