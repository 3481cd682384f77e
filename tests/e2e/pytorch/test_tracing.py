"""The modules, and plain handles, under PyTorch's compilers, tracers and transforms."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import gatherd
from gatherd.torch import SGD, RemoteEmbedding, RemoteEmbeddingBag, _link

pytestmark = [
    pytest.mark.extras,
    pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning"),
]

SAMPLE = torch.tensor([[0, 1], [2, 3], [4, 5]])
IDS = torch.tensor([[9, 8], [1, 9], [7, 7]])

# Inductor still prunes, reorders and reuses buffers, but builds no C++, which takes a minute.
NO_CPP = {"fallback_by_default": True, "cpp.vec_isa_ok": True}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Embedding(10, 4, padding_idx=1)
        self.bags = nn.EmbeddingBag(10, 4, padding_idx=1)
        self.head = nn.Linear(4, 1)

    def forward(self, ids):
        # A compiler could take the two lookups, or their equal gradients, for one.
        return self.head((self.rows(ids) + self.rows(ids)).sum(1) * self.bags(ids))


def pair(gd, names=(None, None), **options):
    local = Model()
    remote = copy.deepcopy(local)
    remote.rows = RemoteEmbedding.from_embedding(gd, local.rows, names[0], **options)
    remote.bags = RemoteEmbeddingBag.from_embedding(gd, local.bags, names[1], **options)
    return local, remote


def export(model):
    shapes = ({0: torch.export.Dim("batch")},)
    return torch.export.export(model, (SAMPLE,), dynamic_shapes=shapes)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


TRACERS = {
    "compile": lambda model: torch.compile(model, backend="aot_eager", fullgraph=True),
    "export": lambda model: export(model).module(),
    "strict export": lambda model: torch.export.export(model, (SAMPLE,), strict=True).module(),
    "lowered export": lambda model: export(model).run_decompositions({}).module(),
    "make_fx": lambda model: make_fx(model)(SAMPLE),
    "make_fx before dispatch": lambda model: make_fx(model, pre_dispatch=True)(SAMPLE),
    "jit": lambda model: torch.jit.freeze(torch.jit.trace(model.eval(), SAMPLE)),
    "symbolic": torch.fx.symbolic_trace,
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_graph_looks_up_its_input_and_sees_later_writes(gd, tracer):
    local, remote = pair(gd)
    graph = TRACERS[tracer](remote)
    assert_close(graph(SAMPLE), local(SAMPLE))
    for name in "rows", "bags":
        getattr(remote, name).table[9] = getattr(local, name).weight.data[9] = 2
    assert_close(graph(IDS), local(IDS))


def test_one_compiled_graph_serves_every_table_and_batch_size(gd):
    graphs = []
    lookup = torch.compile(
        lambda layer, ids: layer(ids),
        backend=lambda graph, _: graphs.append(graph) or graph,
        fullgraph=True,
        dynamic=True,
    )
    for count in 5, 3, 4:
        table, ids = torch.randn(10, 4), torch.randint(10, (count,))
        assert torch.equal(lookup(RemoteEmbedding(gd.put(table)), ids), table[ids])
    assert len(graphs) == 1


def test_a_compiled_model_trains(gd):
    local, remote = pair(gd, freeze=False)
    compiled = torch.compile(remote, fullgraph=True, dynamic=True, options=NO_CPP)
    optimizers = [
        torch.optim.SGD(local.parameters(), 0.1),
        torch.optim.SGD(remote.parameters(), 0.1),
        SGD(remote, 0.1),
    ]
    for count in 5, 3:
        for ids in torch.randint(10, (2, count, 2)):
            torch.autograd.grad(compiled(ids).sum(), remote.head.weight)  # Which adds to no grad.
            for model in local, compiled:
                model(ids).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        assert_close(remote.state_dict(), local.state_dict())


def test_a_compiled_step_may_recompute_and_checks_offsets(gd):
    local = nn.EmbeddingBag(10, 4, mode="max")
    bags = RemoteEmbeddingBag.from_embedding(gd, local, freeze=False)
    rows, optimizer = RemoteEmbedding(bags.table, freeze=False), SGD(bags, lr=1)

    @torch.compile(backend="aot_eager")
    def step(ids, offsets):
        optimizer.zero_grad()
        recomputed = checkpoint(lambda: rows(ids).sin(), use_reentrant=False)
        (recomputed.sum() + bags(ids, offsets).sum()).backward()
        optimizer.step()

    ids, offsets = IDS.flatten(), torch.tensor([0, 2])
    step(ids, offsets)
    local(ids, offsets).sum().backward()
    assert_close(bags.table[:], local.weight.detach() - local.weight.grad)
    assert_close(rows.weight.grad._values(), local.weight.detach()[ids].cos())
    with pytest.raises(gatherd.Error, match="offsets"):
        step(ids, torch.tensor([0, 99]))


def test_inductor_does_not_fold_a_lookup_of_constant_ids(gd):
    layer = RemoteEmbedding(gd.put(torch.zeros(10, 4)))
    model = Calls(lambda ids: ids + layer(torch.arange(4)))
    compiled = torch.compile(model, fullgraph=True, options=NO_CPP | {"freezing": True})
    with torch.no_grad():
        for value in 1.0, 2.0:
            layer.table[:] = value
            assert torch.equal(compiled(torch.zeros(4)), torch.full((4, 4), value))


def test_a_graph_keeps_its_table_alive(gd):
    local, remote = pair(gd)
    graph = make_fx(remote)(SAMPLE)
    del remote
    gc.collect()
    assert_close(graph(IDS), local(IDS))


def test_a_saved_program_finds_named_tables_without_its_modules(gd, tmp_path):
    def reloaded(*names):
        local, remote = pair(gd, names)
        torch.export.save(export(remote), tmp_path / "model.pt2")
        _link._links.clear()  # As in another process.
        return local, torch.export.load(tmp_path / "model.pt2").module()

    local, loaded = reloaded("exported rows", "exported bags")
    assert_close(loaded(IDS[:2]), local(IDS[:2]))
    gd.drop("exported rows")
    gd.drop("exported bags")
    with pytest.raises(gatherd.NotFoundError, match="unnamed table"):
        reloaded(None, None)[1](IDS)


@pytest.mark.parametrize("freeze", [True, False])
def test_transforms_give_what_they_give_for_local_modules(gd, freeze):
    def results(model):
        def loss(parameters, ids):
            return torch.func.functional_call(model, parameters, ids).square().sum()

        parameters = {name: each.detach() for name, each in model.named_parameters()}
        batch = torch.stack([SAMPLE, IDS], dim=1)
        return [
            torch.vmap(model, in_dims=1)(batch),
            torch.func.grad(loss)(parameters, IDS)["head.weight"],
            torch.func.jacrev(loss)(parameters, IDS)["head.weight"],
            torch.vmap(torch.func.grad(loss), (None, 1))(parameters, batch)["head.weight"],
            torch.func.hessian(lambda x: loss({"head.weight": x}, IDS))(torch.ones(1, 4)),
        ]

    local, remote = pair(gd, freeze=freeze)
    local.bags = remote.bags  # PyTorch's own has no rule for vmap, nor for forward mode.
    assert_close(results(remote), results(local))
    assert remote.rows.weight.grad is None


def test_vmap_runs_over_offsets_and_weights_and_trains(gd):
    local = nn.EmbeddingBag(10, 4, mode="sum")
    remote = RemoteEmbeddingBag.from_embedding(gd, local, freeze=False)
    offsets, weights = torch.tensor([[0, 2], [0, 5]]), torch.rand(2, 6, requires_grad=True)
    actual = torch.vmap(remote, (None, 0, 0))(IDS.flatten(), offsets, weights)
    expected = torch.stack([local(IDS.flatten(), offsets[i], weights[i]) for i in range(2)])
    assert_close(actual, expected)
    assert_close(
        *(torch.autograd.grad(x.sum(), weights, retain_graph=True) for x in (actual, expected))
    )
    (actual + expected).square().sum().backward()
    assert_close(remote.weight.grad.to_dense(), local.weight.grad)

    bags = torch.stack([SAMPLE, IDS])
    assert_close(torch.vmap(remote)(bags), torch.stack([local(each) for each in bags]))


def test_vmap_refuses_an_ensemble_of_tables(gd):
    layers = [RemoteEmbedding(gd.put(torch.randn(10, 4))) for _ in range(2)]
    with pytest.raises(gatherd.InvalidArgumentError, match="stacked modules"):
        torch.vmap(lambda state: torch.func.functional_call(layers[0], state, IDS))(
            torch.func.stack_module_state(layers)
        )


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, ids):
        return self.function(ids)


@pytest.mark.parametrize("tracer", ["export", "make_fx", "make_fx before dispatch", "jit"])
def test_a_tracer_of_a_plain_handle_is_refused(gd, tracer):
    table, array = gd.put(torch.randn(10, 4)), gd.put(torch.randn(10, 4).numpy())
    for call in lambda ids: table[ids], lambda ids: ids * table[0, 0], lambda ids: array[ids]:
        with pytest.raises(gatherd.InvalidArgumentError, match="a tracer cannot record"):
            TRACERS[tracer](Calls(call))


def test_compile_runs_a_plain_handle_outside_its_graph(gd):
    table = gd.put(torch.zeros(10, 4))

    @torch.compile(backend="eager")
    def compiled(ids, values):
        table[:] = values + 1
        return table[ids + 1] * gd.run(table.lazy.index_select(0, ids))

    for count in 3, 3, 2:
        ids, values = torch.randint(9, (count,)), torch.randn(10, 4)
        assert torch.equal(compiled(ids, values), (values + 1)[ids + 1] * (values + 1)[ids])
