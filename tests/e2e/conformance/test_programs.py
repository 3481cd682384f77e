"""Programs: graphs of steps, the merge rule and explain."""

import contextlib
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gatherd
from support import keys
from support.arrays import arange, assert_same
from support.servers import state_of


def draw_step(data, arrays):
    """Returns a function that applies a step to any list of values, and NumPy's answer."""
    source = data.draw(st.integers(max(0, len(arrays) - 3), len(arrays) - 1))
    x = arrays[source]
    kind = data.draw(st.sampled_from(["key", "key", "value", "select", "tril", "triu"]))
    if kind in ("tril", "triu") and x.ndim >= 2:
        k = data.draw(st.integers(-2, 2))
        return lambda v: getattr(v[source], kind)(k), lambda: getattr(np, kind)(x, k)
    if kind == "select" and x.ndim >= 1:
        dim = data.draw(st.integers(0, x.ndim - 1))
        ids = np.array(
            data.draw(st.lists(keys.positions(data.draw, x.shape[dim]), max_size=4)), int
        )
        key = (slice(None),) * dim + (ids,)
        return lambda v: v[source].index_select(dim, ids), lambda: keys.numpy_index(x, key)
    other = data.draw(st.integers(0, len(arrays) - 1))
    if kind == "value" and arrays[other].size * x.size < 2000:
        return lambda v: v[source][v[other]], lambda: keys.numpy_index(x, (arrays[other],))
    key = data.draw(keys.keys(x.shape))
    return lambda v: v[source][key], lambda: keys.numpy_index(x, key)


def failure_of(call):
    with pytest.raises((gatherd.OutOfRangeError, gatherd.InvalidArgumentError)) as raised:
        call()
    return raised.type, re.sub(r'^step \d+: | \(in tensor "\w+"\)$', "", str(raised.value))


@settings(keys.SEEDED, max_examples=400)
@given(st.data())
def test_random_programs_agree_fused_unfused_and_in_numpy(gd, device, data):
    # Their values are small, so that results mostly serve as indices too.
    arrays = [arange(3, 4, 3, dtype=np.int16) * 7 % 5 - 2, np.array([[2, 0], [1, 2]])]
    unfused = [gd.put(x, device=device).lazy for x in arrays]
    default, scoped = list(unfused), list(unfused)
    for _ in range(data.draw(st.integers(1, 8))):
        apply, oracle = draw_step(data, arrays)
        default.append(apply(default))
        with gd.fuse("all"):
            scoped.append(apply(scoped))
        try:
            arrays.append(oracle())
        except (IndexError, ValueError):
            lazies = [default[-1], scoped[-1], apply(unfused)]
            assert len({failure_of(lambda lazy=lazy: gd.run(lazy)) for lazy in lazies}) == 1
            return
        unfused.append(gd.put(apply(unfused)).lazy)

    outputs = [*data.draw(st.lists(st.integers(0, len(arrays) - 1), min_size=1, max_size=3)), -1]
    for values in (default, scoped, unfused):
        for n, result in zip(outputs, gd.run(*(values[n] for n in outputs)), strict=True):
            assert_same(result, arrays[n])


X = arange(64, 64) + 1


def interlock(gd, handle, moved_to):
    """Six steps in which b and c both read a, and c has two readers of its own."""
    with gd.fuse("main"):
        a = handle.lazy[::-1]
        b = a.tril()
        c = a[:, 1:]
        d = b[:2]
        e = c[3]
    with gd.fuse(moved_to) if moved_to else contextlib.nullcontext():
        f = c[:, 5]
    return d, e, f


@pytest.mark.parametrize(
    ("moved_to", "groups", "allocated"),
    [
        ("main", [[0, 1, 2, 3, 4, 5]], []),
        ("other", [[0, 1, 2, 3, 4], [5]], [(64, 63)]),
        (None, [[0, 1, 2, 3, 4], [5]], [(64, 63)]),
    ],
)
@pytest.mark.unsharded
def test_a_scope_merges_whole(gd, device, moved_to, groups, allocated):
    outputs = interlock(gd, gd.put(X, device=device), moved_to)
    before = state_of(gd, "cpu").bytes_allocated, state_of(gd, device).bytes_allocated
    results = gd.run(*outputs)
    for result, expected in zip(
        results, [np.tril(X[::-1])[:2], X[-4, 1:], X[::-1, 6]], strict=True
    ):
        assert_same(result, expected)

    # The host also allocates the chunk that the results leave in.
    intermediates = sum(4 * rows * columns for rows, columns in allocated)
    chunk = sum(result.nbytes for result in results)
    on_host = intermediates if device == "cpu" else 0
    assert state_of(gd, "cpu").bytes_allocated - before[0] == on_host + chunk
    assert device == "cpu" or state_of(gd, device).bytes_allocated - before[1] == intermediates

    explanation = gd.explain(*outputs)
    assert [group.steps for group in explanation.groups] == groups
    boundaries = [p for group in explanation.groups for p in group.passes if p.allocated]
    assert [(p.shape, p.reason) for p in boundaries] == [
        (s, "is read outside its scope") for s in allocated
    ]


def reasons(gd, *outputs):
    passes = [p for group in gd.explain(*outputs).groups for p in group.passes]
    return [p.reason for p in sorted(passes, key=lambda p: p.step) if p.allocated]


def test_each_kind_of_boundary_is_explained(gd, device):
    x = gd.put(arange(4, 4, dtype=np.int8) % 4, device=device).lazy
    lower, many = x.tril(), np.zeros(300, int)
    assert reasons(gd, lower[0]) == []
    assert reasons(gd, lower[0], lower[1]) == ["has several readers and no scope"]
    assert reasons(gd, lower, lower[1]) == reasons(gd, lower.store()) == ["is an output"]
    if device != "cpu":
        assert reasons(gd, lower.triu(device="cpu")) == ["is read on another device"]
    with gd.fuse():
        assert reasons(gd, x[x.tril()]) == ["is used as an index"]
        outer = x[0][[[0, 1], [2, 3]]][many[:, None], many]
        (reason,) = reasons(gd, outer)
        assert "blow up" in reason
    assert_same(gd.run(outer), np.zeros((300, 300), np.int8))


def test_explain_names_the_kernel_and_the_bytes(gd, device):
    rows = gd.put(X, device=device).lazy[2:].index_select(0, [1, 1, 5])
    kernels = {"cpu": "256-byte cells", "cuda": "rows, 32-bit", "npu": "aclnnIndexSelect"}
    kernel = kernels[device.split(":")[0]]
    assert str(gd.explain(rows)) == (
        "group 0: steps 0, 1\n"
        "  step 1 (index_select) is an output: float32 (3, 64), not allocated\n"
        f"    {device} kernel: {kernel}; moves 768 bytes with 24 bytes of indices"
    )


def test_scopes_in_a_cycle_are_refused_by_name(gd, device):
    def chain(*scopes):
        lazy = gd.lazy(X)
        for scope in scopes:
            with gd.fuse(scope) if scope else contextlib.nullcontext():
                lazy = lazy.index(np.s_[::-1], device=device)
        return lazy

    for scopes in [("a", "b", "a"), ("z", "a", None, "b", "a", "y")]:
        with pytest.raises(ValueError, match='the scopes "a", "b" depend on each other'):
            gd.run(chain(*scopes))
    for scopes in [("a", "a", "b"), ("a", None, "a")]:
        assert_same(gd.run(chain(*scopes)), X[::-1])


@pytest.mark.unsharded
def test_stored_outputs_appear_together_or_not_at_all(gd, device):
    x = gd.lazy(X)
    stores = x.tril().store("lower", device=device), x.triu().store("upper", device=device)
    with pytest.raises(IndexError):
        gd.run(*stores, x[64])
    assert gd.tensors() == []
    lower, row, upper = gd.run(stores[0], x[63], stores[1])
    assert_same(row, X[63])
    assert_same(lower[...] + upper.triu(1), X)
    gd.drop(lower)
    gd.drop(upper)
