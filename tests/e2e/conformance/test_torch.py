"""Against PyTorch itself: its OpInfo samples, and random keys."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import gatherd
from support import keys
from support.arrays import FLOAT8_DTYPES, arange

pytestmark = pytest.mark.extras


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def assert_same(torch, actual, expected):
    assert type(actual) is torch.Tensor
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.is_contiguous()
    as_bytes = [t.clone(memory_format=torch.contiguous_format).view(-1) for t in (actual, expected)]
    assert torch.equal(*(t.as_strided(t.shape, (1,)).view(torch.uint8) for t in as_bytes))


@pytest.mark.parametrize("name", ["index_select", "gather", "tril", "triu", "__getitem__"])
@pytest.mark.unsharded  # Too slow there, with a reload for each sample.
def test_opinfo_samples(torch, gd, device, name):
    from torch.testing._internal.common_methods_invocations import op_db

    (info,) = (op for op in op_db if op.name == name)
    ours = gd.index if name == "__getitem__" else getattr(gd, name)
    checked = 0
    for dtype in info.supported_dtypes("cpu"):
        if str(dtype).removeprefix("torch.") not in gatherd._core.DTYPES:
            continue
        for plain in info.sample_inputs("cpu", dtype):
            for sample in (plain, plain.noncontiguous()):
                args = sample.args
                # PyTorch still reads a list of lists and slices as a tuple; we never do.
                if name == "__getitem__" and isinstance(args[0], list):
                    args = (tuple(args[0]),)
                # Importing PyG replaces the function torch.index_select, but not the method.
                expected = info.method_variant(sample.input, *args, **sample.kwargs)
                assert_same(
                    torch, ours(sample.input, *args, **sample.kwargs, device=device), expected
                )
                checked += 1
    assert checked > 50


@settings(keys.SEEDED, max_examples=3000)
@given(st.data(), keys.shapes)
def test_index_follows_torch(torch, gd, device, data, shape):
    key = data.draw(keys.keys(shape, ["int32", "int64"], steps=(None, 1, 2, 3)))
    x = torch.from_numpy(arange(*shape))
    torch_key = tuple(torch.from_numpy(i) if isinstance(i, np.ndarray) else i for i in key)
    try:
        keys.numpy_index(x.numpy(), key)
    except (IndexError, ValueError):
        # PyTorch misses some of these errors.
        with pytest.raises((gatherd.OutOfRangeError, gatherd.InvalidArgumentError)):
            gd.index(x, torch_key, device=device)
        return
    try:
        expected = x[torch_key]
    except IndexError:
        # It refuses empty masks and empty axes where docs/semantics.md follows NumPy.
        assert 0 in shape or any(np.size(item) == 0 for item in key)
        assume(False)
    assert_same(torch, gd.index(x, torch_key, device=device), expected)


def test_gather_follows_torch(torch, gd, device):
    x = torch.arange(12).view(3, 4)
    for index in [[2, 0]], [[1], [0], [2], [2]]:
        index = torch.tensor(index)
        assert_same(torch, gd.gather(x, 0, index, device=device), x.gather(0, index))
    with pytest.raises(gatherd.OutOfRangeError, match="do not wrap"):
        gd.gather(x, 0, torch.tensor([[-1]]), device=device)
    with pytest.raises(gatherd.InvalidKeyError, match="no longer in dim 0"):
        gd.gather(x[:1], 1, torch.tensor([[0], [0]]), device=device)


@pytest.mark.unsharded
def test_the_library_of_the_data_decides(torch, gd, device):
    x, key = arange(2, 3, 3), (0, slice(None), [0, 1, 2])
    assert gd.index(x, key, device=device).ravel().tolist() == [0, 3, 6, 1, 4, 7, 2, 5, 8]
    handle = gd.put(torch.from_numpy(x), name="library", device=device)
    assert handle.dtype == torch.float32
    assert_same(torch, handle[key], torch.arange(9.0).view(3, 3))
    assert_same(torch, gd.tensor("library", library="torch")[key], handle[key])
    by_numpy = gd.tensor("library", library="numpy")[key]
    np.testing.assert_array_equal(by_numpy, x[key], strict=True)
    torch_key = (0, slice(None), torch.arange(3))
    for table, disputed in (
        (torch.from_numpy(x), key),
        (x, torch_key),
        (x, (*key[:2], [*torch_key[2]])),
    ):
        gd.put(table, name="library", device=device)
        with pytest.raises(gatherd.InvalidKeyError, match='library="torch"'):
            gd.tensor("library")[disputed]
    gd.drop("library")


def test_negative_and_uint8_indices_are_refused_as_torch_users_expect(torch, gd, device):
    x = torch.arange(4)
    with pytest.raises(IndexError, match=r"index\[1\] is -1.*do not wrap"):
        gd.index_select(x, 0, torch.tensor([0, -1]), device=device)
    assert gd.index(x, torch.tensor([0, -1]), device=device).tolist() == [0, 3]
    with pytest.raises(IndexError, match="uint8 index is a deprecated mask"):
        gd.index(x, torch.ones(4, dtype=torch.uint8), device=device)
    assert gd.index(x, torch.ones(2, dtype=torch.int8), device=device).tolist() == [1, 1]


def test_tensors_as_people_have_them(torch, gd, device):
    z = torch.randn(3, 4, dtype=torch.complex64)
    grad = torch.nn.Parameter(torch.randn(3, 4))
    odd = [z.conj(), z.conj().imag, grad, z.T, z[:1, :1].real, z[0].expand(3, 4), z.real.bfloat16()]
    for x in odd:
        expected = torch.tril(x.detach().resolve_conj().resolve_neg())
        assert_same(torch, gd.tril(x, device=device), expected)
    with pytest.raises(TypeError, match="sparse"):
        gd.tril(torch.eye(2).to_sparse())


@pytest.mark.parametrize("rows", [2, 20_000])
def test_a_result_is_a_fresh_tensor_and_not_a_view(torch, gd, device, rows):
    table, ids = gd.put(torch.ones(4, 3), device=device), torch.zeros(rows, dtype=int)
    bias = torch.nn.Parameter(torch.zeros(3))
    with torch.no_grad():
        result = table[ids]
    result += bias
    result.sum().backward()
    assert bias.grad.tolist() == [rows] * 3
    assert table[ids].detach_().requires_grad_().is_leaf
    assert torch.func.grad(lambda w: (table[0] * w).sum())(torch.zeros(3)).tolist() == [1, 1, 1]
    assert type(np.flip(table)) is np.ndarray
    assert table[0].resize_(100)[:3].tolist() == [1, 1, 1]


def test_keys_of_torch_work_on_an_ndarray(torch, gd, device):
    x = arange(4, 3)
    assert gd.index(x, torch.tensor([]), device=device).shape == x[torch.tensor([])].shape
    assert gd.index(x, torch.tensor(True), device=device).shape == (1, 4, 3)


def test_a_tensor_that_cannot_be_read_gets_our_error(torch, gd, device):
    from torch._subclasses import FakeTensorMode

    def send(tensor):
        with pytest.raises(gatherd.InvalidTypeError, match="cannot"):
            gd.tril(tensor, device=device)
        return tensor

    freed = torch.ones(2, 2)
    freed.untyped_storage().resize_(0)
    send(freed)
    send(FakeTensorMode().from_tensor(torch.ones(2, 2)))
    send(torch.nn.UninitializedParameter())
    send([torch.ones(2, requires_grad=True)] * 2)
    send([torch.ones(2, dtype=torch.bfloat16)] * 2)
    for key in torch.nn.UninitializedParameter(), slice(torch.tensor(1, device="meta")):
        with pytest.raises(gatherd.Error):
            gd.index([1, 2], key, device=device)
    torch.vmap(send)(torch.ones(2, 2, 2))
    torch.func.grad(lambda x: send(x).sum())(torch.ones(2, 2))


@pytest.mark.parametrize("dtype", ["int64", "float16", "bfloat16", "float32", "complex64"])
@pytest.mark.unsharded
def test_writes_are_pytorchs(torch, gd, device, dtype):
    x = torch.arange(60).reshape(3, 4, 5).to(getattr(torch, dtype))
    table, ids, source = gd.put(x, device=device), torch.tensor([3, 0, 3]), x[:, :3].clone()
    for each in (x, table):
        each[0, :, torch.tensor([0, 1, 2, 4])] = torch.arange(16).reshape(4, 4).to(x.dtype)
        each[2, 1] = 2.75
        each.index_add_(1, ids, source, alpha=2)
    assert_same(torch, table[:], x)
    with pytest.raises(gatherd.OutOfRangeError):
        table.index_add_(1, -ids, source)


@pytest.mark.parametrize("name", [dtype.__name__ for dtype in FLOAT8_DTYPES])
def test_float8_keeps_its_bits_if_pytorch_has_it(torch, gd, device, monkeypatch, name):
    bits, dtype = torch.arange(256, dtype=torch.uint8), getattr(torch, name)
    table = gd.put(bits.view(dtype), device=device)
    assert_same(torch, table[::-1], bits.flip(0).view(dtype))
    monkeypatch.delattr(torch, name)
    with pytest.raises(gatherd.InvalidTypeError, match=f"{name}, which PyTorch .* lacks"):
        table[0]
