"""The modules against the nn.Embedding and nn.EmbeddingBag that they stand in for."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import gatherd
from gatherd.torch import RemoteEmbedding, RemoteEmbeddingBag

pytestmark = pytest.mark.extras

IDS = torch.tensor([[9, 0], [3, 9]])


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


@pytest.fixture
def local():
    return nn.Embedding(10, 4, padding_idx=-1).requires_grad_(False)


@pytest.fixture
def remote(gd, local):
    return RemoteEmbedding.from_embedding(gd, local)


@pytest.mark.parametrize("shape", [(), (0,), (5,), (2, 0), (2, 3, 4)])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_an_index_may_have_any_shape(local, remote, shape, dtype):
    ids = torch.randint(10, shape, dtype=dtype)
    assert_same(remote(ids), local(ids))


def test_it_describes_itself_as_the_original_does(local, remote):
    assert (remote.num_embeddings, remote.embedding_dim, remote.padding_idx) == (10, 4, 9)
    assert repr(remote) == "RemoteEmbedding(10, 4, padding_idx=9, name=None)"
    assert_same(remote.weight, local.weight)
    assert not remote.weight.requires_grad


@pytest.mark.parametrize("bad", [-1, 10, 0.5, True])
def test_what_the_original_refuses_is_refused_even_for_a_numpy_table(gd, local, bad):
    with pytest.raises((IndexError, RuntimeError)):
        local(torch.tensor([bad]))
    remote = RemoteEmbedding(gd.put(local.weight.numpy()))
    assert_same(remote(IDS), local(IDS))
    with pytest.raises(IndexError):
        remote(torch.tensor([bad]))


def test_to_converts_the_rows_and_leaves_the_table(local, remote):
    assert_same(remote.to(torch.bfloat16)(IDS), local.to(torch.bfloat16)(IDS))
    assert remote.to("meta")(IDS).is_meta
    assert remote.table.dtype == torch.float32


def test_later_layers_train(remote):
    model = nn.Sequential(remote, nn.Linear(4, 1))
    model(IDS).sum().backward()
    assert_close(model[1].weight.grad[0], remote(IDS).sum((0, 1)))


def test_a_copy_keeps_the_table_alive_and_has_its_own_dtype(gd, local):
    original = RemoteEmbedding.from_embedding(gd, local)
    twin = copy.deepcopy(original)
    original.half()
    del original
    gc.collect()
    assert_same(twin(IDS), local(IDS))


def test_a_pickle_refers_to_the_table(gd):
    local = nn.Embedding(1000, 64)
    remote = RemoteEmbedding.from_embedding(gd, local).double()
    pickled = pickle.dumps(remote)
    assert len(pickled) < 4000
    assert_same(pickle.loads(pickled)(IDS), local.double()(IDS))


def test_what_it_cannot_stand_in_for_is_refused(gd):
    class Scaled(nn.Embedding):
        def forward(self, ids):
            return 2 * super().forward(ids)

    with pytest.raises(gatherd.InvalidTypeError, match="Scaled"):
        RemoteEmbedding.from_embedding(gd, Scaled(3, 2))
    with pytest.raises(gatherd.InvalidArgumentError, match="max_norm"):
        RemoteEmbedding.from_embedding(gd, nn.Embedding(3, 2, max_norm=1))
    with pytest.raises(gatherd.InvalidTypeError, match="must be a RemoteTensor"):
        RemoteEmbedding(torch.ones(3, 2))
    with pytest.raises(gatherd.InvalidArgumentError, match="rank 2"):
        RemoteEmbedding(gd.put(np.ones(3)))
    with pytest.raises(gatherd.InvalidArgumentError, match="padding_idx is 3"):
        RemoteEmbedding(gd.put(np.ones((3, 2))), padding_idx=3)


@pytest.mark.parametrize(
    "register",
    [
        "register_forward_hook",
        "register_forward_pre_hook",
        "register_full_backward_hook",
        "register_state_dict_pre_hook",
    ],
)
def test_a_hook_is_refused_and_not_dropped(gd, local, register):
    hook = getattr(local, register)(lambda *_: None)
    with pytest.raises(gatherd.InvalidArgumentError, match="hooks, which its stand-in"):
        RemoteEmbedding.from_embedding(gd, local)
    hook.remove()
    assert_same(RemoteEmbedding.from_embedding(gd, local)(IDS), local(IDS))


def test_a_forward_that_was_patched_in_is_refused(gd, local):
    local.forward = lambda ids: 2 * nn.Embedding.forward(local, ids)
    with pytest.raises(gatherd.InvalidTypeError, match="override forward"):
        RemoteEmbedding.from_embedding(gd, local)


def test_a_table_of_another_width_under_the_name_is_an_error(gd, local):
    remote = RemoteEmbedding.from_embedding(gd, local, "narrowed")
    remote.table = gd.put(local.weight[:, :2], "narrowed")
    assert_same(remote(IDS), local(IDS)[..., :2])
    gd.put(local.weight, "narrowed")
    with pytest.raises(gatherd.FailedPreconditionError, match="width of 2"):
        remote(IDS)
    gd.drop("narrowed")


def test_a_bag_takes_the_options_of_the_original(gd):
    local = nn.EmbeddingBag(10, 4, mode="sum", include_last_offset=True, padding_idx=3)
    remote = RemoteEmbeddingBag.from_embedding(gd, local).double()
    assert repr(remote) == (
        "RemoteEmbeddingBag(10, 4, mode='sum', include_last_offset=True, padding_idx=3, name=None)"
    )
    weights = torch.rand(2, 2, dtype=torch.float64)
    expected = local.double()(IDS, per_sample_weights=weights)
    assert_close(remote(IDS, per_sample_weights=weights), expected, rtol=1e-5, atol=1e-5)
    with pytest.raises(gatherd.InvalidArgumentError, match="mode is 'min'"):
        RemoteEmbeddingBag(remote.table, "min")
    with pytest.raises(gatherd.InvalidTypeError, match=r"must be an nn\.EmbeddingBag"):
        RemoteEmbeddingBag.from_embedding(gd, nn.Embedding(3, 2))


def test_distilgpt2_gives_identical_logits_and_text(gd):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(name)
    inputs = AutoTokenizer.from_pretrained(name)("A table lives on a server", return_tensors="pt")

    @torch.inference_mode()
    def answers():
        return model(**inputs).logits, model.generate(**inputs, max_new_tokens=4, do_sample=False)

    expected = answers()
    model.set_input_embeddings(RemoteEmbedding.from_embedding(gd, model.get_input_embeddings()))
    assert isinstance(model.transformer.wte, RemoteEmbedding)
    assert_same(answers(), expected)

    # The output layer shared the table, and takes a copy of it when it is tied again.
    model.lm_head.weight.data.zero_()
    model.tie_weights()
    assert_same(answers(), expected)


def test_the_rows_can_be_changed_in_place_as_fresh_ones_can(gd, local):
    remote, bias = RemoteEmbedding.from_embedding(gd, local), nn.Parameter(torch.zeros(4))
    with torch.no_grad():
        rows = remote(IDS)
    rows += bias
    rows.sum().backward()
    assert bias.grad.tolist() == [4] * 4
    assert_same(remote(IDS).detach_(), local(IDS))
