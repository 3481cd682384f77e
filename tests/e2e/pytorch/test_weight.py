"""A module's `weight`, and its part in checkpoints."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import gatherd
from gatherd.torch import RemoteEmbedding

pytestmark = pytest.mark.extras

TABLE = torch.arange(12.0).reshape(4, 3)


def stored(gd, name=None, **options):
    return RemoteEmbedding.from_embedding(gd, nn.Embedding.from_pretrained(TABLE), name, **options)


def test_its_metadata_needs_no_server(server):
    with gatherd.connect(server.address) as gd:
        layer = stored(gd).half()
    for weight in layer.weight, layer.weight.data, layer.weight.detach():
        assert (weight.shape, weight.size(1), len(weight), weight.numel()) == ((4, 3), 3, 4, 12)
        assert (weight.dtype, weight.device.type) == (torch.float16, "cpu")
    assert isinstance(layer.weight, nn.Parameter)
    assert "(4, 3)" in repr(layer.weight)

    def metadata_only(x):
        return x.to(layer.weight.device, layer.weight.dtype) * layer.weight.shape[1]

    assert torch.compile(metadata_only, backend="eager", fullgraph=True)(torch.ones(())) == 3
    with pytest.raises(gatherd.ClosedError):
        layer.weight.sum()


def test_it_reads_as_the_table_is_now(gd):
    layer = stored(gd)
    weight = layer.weight
    layer.table[1] = 7
    expected = layer.table[:]
    copies = [
        weight.clone(),
        weight.T.T + 0,
        torch.stack(list(weight)),
        torch.cat([weight[:2], weight[2:]]),
        torch.tensor(weight.tolist()),
        torch.tensor(np.asarray(weight)),
        copy.deepcopy(weight),
        pickle.loads(pickle.dumps(weight)),
        gd.put(weight)[:],
        nn.Embedding.from_pretrained(weight).weight.data,
        torch.compile(lambda: layer.weight @ torch.eye(3), backend="aot_eager", fullgraph=True)(),
    ]
    for each in copies:
        assert torch.equal(each, expected)
        each.zero_()
    assert torch.equal(layer.table[:], expected)


@pytest.mark.parametrize(
    "write",
    [
        "layer.weight[1] = 0",
        "layer.weight[torch.tensor([1])] = 0",
        "layer.weight.data[1].zero_()",
        "layer.weight.data.copy_(TABLE)",
        "layer.weight.detach().T.unbind()[0].add_(1)",
        "layer.weight.data = TABLE",
        "layer.weight = nn.Parameter(TABLE)",
        "layer.weight *= 2",
        "layer.weight.requires_grad = True",
        "nn.init.normal_(layer.weight)",
        "torch.mul(TABLE, 2, out=layer.weight)",
        "torch._foreach_zero_([layer.weight])",
        "layer.weight.numpy()[0] = 1",
        "with torch.inference_mode(): layer.weight.reshape(-1).contiguous()[0] = 1",
        "with torch.inference_mode(): layer.weight.to('cpu')[0] = 1",
    ],
)
def test_a_write_is_refused(gd, write):
    layer = stored(gd)
    with pytest.raises(ValueError, match=r"read-only|freeze=False"):
        exec(write, globals(), {"layer": layer})
    assert torch.equal(layer.weight, TABLE)


def test_a_compiled_write_is_refused(gd):
    layer = stored(gd)
    with pytest.raises(Exception, match="read-only"):
        torch.compile(lambda: layer.weight.mul_(2), backend="aot_eager", fullgraph=True)()


def test_export_reads_its_metadata_and_refuses_the_rest(gd):
    class Model(nn.Sequential):
        def forward(self, ids, read):
            weight = self[0].weight
            return weight[ids] if read else self[0](ids.to(weight.device)) * weight.size(1)

    model, ids = Model(stored(gd)), torch.tensor([3, 1])
    program = torch.export.export(model, (ids.flip(0), False))
    assert torch.equal(program.module()(ids, False), 3 * TABLE[ids])
    with pytest.raises(gatherd.InvalidArgumentError, match="call the module"):
        torch.export.export(model, (ids, True))


def test_a_gradient_through_it_is_refused(gd):
    layer = stored(gd, freeze=False)
    with pytest.raises(gatherd.InvalidArgumentError, match="cannot reach the table"):
        layer.weight.square().sum().backward()
    with pytest.raises(Exception, match="cannot reach the table"):
        torch.compile(lambda: layer.weight.sum(), backend="aot_eager", fullgraph=True)()
    with pytest.raises(gatherd.InvalidArgumentError, match=r"Linear\.weight cannot be tied"):
        nn.Linear(3, 4).weight = layer.weight


@pytest.mark.parametrize("freeze", [True, False])
def test_who_saves_the_table(gd, freeze):
    made = stored(gd, freeze=freeze)
    for layer in made, RemoteEmbedding(made.table, freeze=freeze, persistent=True):
        file = io.BytesIO()
        torch.save(nn.Sequential(layer).state_dict(), file)
        file.seek(0)
        local = nn.Sequential(nn.Embedding(4, 3))
        local.load_state_dict(torch.load(file))
        assert torch.equal(local[0].weight, TABLE)
        nn.Sequential(layer).load_state_dict({})
    assert RemoteEmbedding(made.table, freeze=freeze).state_dict() == {}
    assert stored(gd, freeze=freeze, persistent=False).state_dict() == {}


def test_a_checkpoint_fills_a_table_that_only_its_module_has(gd):
    layer = stored(gd, freeze=False)
    layer.load_state_dict({"weight": -TABLE})
    assert torch.equal(layer.table[:], -TABLE)
    with pytest.raises(RuntimeError, match=r"has shape \(3,\)"):
        layer.load_state_dict({"weight": TABLE[0]})


@pytest.mark.parametrize("sharing", ["name", "opened", "copy", "pickle", "handle"])
def test_a_checkpoint_must_agree_with_a_shared_table(gd, sharing):
    layer = stored(gd, "shared" if sharing in ("name", "opened") else None)
    other = {
        "name": lambda: layer,
        "opened": lambda: RemoteEmbedding(gd.tensor("shared")),
        "copy": lambda: copy.deepcopy(layer),
        "pickle": lambda: RemoteEmbedding(pickle.loads(pickle.dumps(layer.table))),
        "handle": lambda: RemoteEmbedding(layer.table),
    }[sharing]()
    for each in layer, other:
        each.load_state_dict({"weight": TABLE})
        with pytest.raises(RuntimeError, match='"weight" differs from the table'):
            each.load_state_dict({"weight": -TABLE}, strict=False)
    assert torch.equal(layer.table[:], TABLE)
    gd.drop(layer.table)


@pytest.mark.parametrize("tied", [True, False])
def test_save_pretrained_keeps_the_embeddings(gd, tmp_path, tied):
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": 20, "n_embd": 8, "n_layer": 1, "n_head": 1}
    model = GPT2LMHeadModel(GPT2Config(**sizes, tie_word_embeddings=tied)).eval()
    model.set_input_embeddings(RemoteEmbedding.from_embedding(gd, model.get_input_embeddings()))
    model.get_input_embeddings().table[3] = torch.randn(8)
    model.save_pretrained(tmp_path)
    ids = torch.tensor([[3, 1, 4]])
    assert torch.equal(GPT2LMHeadModel.from_pretrained(tmp_path)(ids).logits, model(ids).logits)


def test_views_work_in_inference_mode(gd):
    weight = RemoteEmbedding(gd.put(rows := torch.rand(3, 2))).weight
    with torch.inference_mode():
        assert torch.equal(weight[1], rows[1])
        assert torch.equal(weight.detach().T, rows.T)


@pytest.mark.filterwarnings("ignore:.*jit")
@pytest.mark.parametrize(
    "trace", [torch.jit.trace, lambda model, _: torch.fx.symbolic_trace(model)]
)
def test_the_older_tracers_never_keep_its_rows(gd, trace):
    class Tied(torch.nn.Sequential):
        def forward(self, ids):
            return self[0](ids) @ self[0].weight.detach().T

    with pytest.raises(gatherd.InvalidArgumentError, match="only the shape"):
        trace(Tied(RemoteEmbedding(gd.put(torch.rand(3, 2)))), torch.tensor([1]))
