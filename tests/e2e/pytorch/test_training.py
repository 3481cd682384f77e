"""gatherd.torch.SGD against torch.optim.SGD on local modules."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import gatherd
from gatherd.torch import SGD, RemoteEmbedding, RemoteEmbeddingBag

pytestmark = pytest.mark.extras

IDS = torch.tensor([[9, 0, 9], [3, 9, 3]])


class Twins:
    """A local module and its stand-in, each with its optimizer."""

    def __init__(self, gd, local):
        kind = RemoteEmbedding if isinstance(local, nn.Embedding) else RemoteEmbeddingBag
        self.local, self.remote = local, kind.from_embedding(gd, local, freeze=False)
        self.optimizers = torch.optim.SGD(local.parameters(), lr=0.1), SGD([self.remote], lr=0.1)

    def check(self, train):
        assert_close(*map(train, (self.local, self.remote), self.optimizers))
        assert_close(self.remote.table[:], self.local.weight.detach())


@pytest.fixture
def twins(gd):
    return Twins(gd, nn.Embedding(10, 4, sparse=True))


def loss(layer, *inputs):
    return layer(*(inputs or [IDS])).sin().sum()


@pytest.mark.parametrize("padding_idx", [None, 3])
@pytest.mark.parametrize("shape", [(0,), (40,), (5, 3)])
def test_an_embedding_trains_as_a_sparse_one_does(gd, padding_idx, shape):
    batches = torch.randint(10, (3, *shape), dtype=torch.int32)

    def train(layer, optimizer):
        for ids in batches:
            optimizer.zero_grad()
            loss(layer, ids).backward()
            optimizer.step()
        return layer.weight.grad.to_dense()

    Twins(gd, nn.Embedding(10, 4, padding_idx, sparse=True)).check(train)


@pytest.mark.parametrize(
    ("mode", "weighted"),
    [("sum", None), ("mean", None), ("max", None), ("sum", "fixed"), ("sum", "trained")],
)
@pytest.mark.parametrize("offsets", [None, [0, 0, 3, 4, 6], [0, 2, 2, 6, 6]])
def test_a_bag_trains_as_a_local_one_does(gd, mode, weighted, offsets):
    last = offsets == [0, 2, 2, 6, 6]
    local = nn.EmbeddingBag(10, 4, mode=mode, padding_idx=3, include_last_offset=last)
    local.weight.data[0, :2] = local.weight.data[9, :2]  # Ties, for max.
    inputs = (IDS, None) if offsets is None else (IDS.flatten(), torch.tensor(offsets))
    drawn = torch.rand(inputs[0].shape)

    def train(layer, optimizer):
        weights = drawn.clone().requires_grad_(weighted == "trained")
        for _ in range(2):
            optimizer.zero_grad()
            loss(layer, *inputs, weights if weighted else None).backward()
            optimizer.step()
        return weights.grad

    Twins(gd, local).check(train)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_ids_past_the_last_offset_get_no_gradient_and_bad_offsets_an_error(gd, mode):
    table = gd.put(torch.zeros(4, 1))
    layer = RemoteEmbeddingBag(table, mode, include_last_offset=True, freeze=False)
    layer(torch.arange(4), torch.tensor([0, 1, 2])).sum().backward()
    assert layer.weight.grad.to_dense().flatten().tolist() == [1, 1, 0, 0]
    with pytest.raises(gatherd.Error, match="offsets"):
        layer(torch.arange(4), torch.tensor([0, 9, 2]))


def test_the_gradient_of_weights_is_that_of_the_rows_that_were_pooled(gd):
    layer = RemoteEmbeddingBag(gd.put(torch.ones(10, 4)), "sum")
    weights = torch.ones(2, 3, requires_grad=True)
    pooled = layer(IDS, per_sample_weights=weights)
    layer.table[:] = 5
    pooled.sum().backward()
    assert weights.grad.unique().tolist() == [4]


def accumulate(layer, optimizer):
    ids = IDS.clone()
    for _ in range(2):
        (loss(layer, ids) + loss(layer, ids[0])).backward()
        ids.copy_((ids + 1) % 10)
    optimizer.step()
    optimizer.step()


def clear_through_the_model(layer, optimizer):
    for set_to_none in True, False, True:
        loss(layer).backward()
        nn.Sequential(layer).zero_grad(set_to_none)
        optimizer.step()
        loss(layer).backward()
        optimizer.step()
        nn.Sequential(layer).zero_grad(set_to_none)
        optimizer.step()


def ask_for_gradients_without_keeping_them(layer, optimizer):
    scale = torch.ones((), requires_grad=True)
    torch.autograd.grad(loss(layer) * scale, [scale, *layer.parameters()])
    (loss(layer) * scale).backward(inputs=[scale])
    optimizer.step()


def freeze_for_a_while(layer, optimizer):
    for trains in False, True:
        layer.requires_grad_(trains)
        assert layer(IDS).requires_grad == layer.weight.requires_grad == trains
    accumulate(layer, optimizer)


def recompute(layer, optimizer):
    def scaled(scale):
        return loss(layer) * scale

    for reentrant in True, False:
        scale = torch.ones((), requires_grad=True)
        (checkpoint(scaled, scale, use_reentrant=reentrant) + loss(layer)).backward()
        optimizer.step()


def add_to_the_models_gradients(layer, optimizer):
    loss(layer).backward()
    for parameter in layer.parameters():
        parameter.grad += 0 * parameter.grad.abs()
    optimizer.step()


def schedule_and_scale(layer, optimizer):
    schedule, scaler = torch.optim.lr_scheduler.StepLR(optimizer, 1), torch.GradScaler("cpu")
    for factor in 1, torch.inf, 1:
        optimizer.zero_grad()
        scaler.scale(loss(layer) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()


def use_a_closure(layer, optimizer):
    def closure():
        (value := loss(layer)).backward()
        return value

    optimizer.load_state_dict(optimizer.state_dict())
    return optimizer.step(closure)


@pytest.mark.parametrize(
    "train",
    [
        accumulate,
        clear_through_the_model,
        ask_for_gradients_without_keeping_them,
        freeze_for_a_while,
        recompute,
        add_to_the_models_gradients,
        schedule_and_scale,
        use_a_closure,
    ],
)
def test_a_loop_does_what_it_does_in_pytorch(twins, train):
    twins.check(train)


def test_an_optimizer_of_all_parameters_may_step_and_clear_first(gd):
    layer = RemoteEmbedding(gd.put(torch.zeros(2, 1)), freeze=False).double()
    optimizers = torch.optim.AdamW(layer.parameters()), SGD(layer, lr=1)
    for _ in range(2):
        layer(torch.tensor([1])).sum().backward()
        assert nn.utils.clip_grad_norm_(layer.parameters(), 1) < 1e-20
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert layer.table[:].tolist() == [[0], [-2]]


def test_a_step_is_one_request_and_copies_keep_their_own_gradients(gd):
    first = RemoteEmbedding(gd.put(torch.zeros(1, 1)), freeze=False)
    second = RemoteEmbedding(gd.put(torch.zeros(1, 1), "second"), freeze=False)
    twin, idle = copy.deepcopy(first), copy.deepcopy(first)
    optimizer = SGD([{"params": [first, twin]}, {"params": second, "lr": 5}], lr=1)
    sum(layer(torch.tensor(0)) for layer in (first, second, twin, idle)).backward()

    gd.drop("second")
    with pytest.raises(gatherd.NotFoundError):
        optimizer.step()
    assert first.table[0, 0] == 0

    gd.put(torch.zeros(1, 1), "second")
    optimizer.step()
    assert (first.table[0, 0], second.table[0, 0]) == (-2, -5)
    gd.drop("second")


def test_a_copy_of_a_module_and_its_optimizer_trains(twins):
    twins.remote, optimizer = copy.deepcopy((twins.remote, twins.optimizers[1]))
    twins.optimizers = twins.optimizers[0], optimizer
    twins.check(accumulate)


def test_what_would_train_wrongly_is_refused(gd, twins):
    with pytest.raises(gatherd.InvalidArgumentError, match="freeze=False"):
        SGD([RemoteEmbedding(twins.remote.table)])
    with pytest.raises(gatherd.InvalidTypeError, match="takes modules"):
        SGD(twins.remote.parameters())
    with pytest.raises(gatherd.InvalidArgumentError, match="more than one"):
        SGD([{"params": twins.remote}, {"params": twins.remote}])
    with pytest.raises(gatherd.InvalidArgumentError, match="momentum"):
        SGD([{"params": twins.remote, "momentum": 0.9}])
    with pytest.raises(gatherd.InvalidTypeError, match="dtype int64"):
        RemoteEmbedding(gd.put(IDS), freeze=False)
    scaled = nn.Embedding(3, 2, scale_grad_by_freq=True)
    with pytest.raises(gatherd.InvalidArgumentError, match="scale_grad_by_freq"):
        RemoteEmbedding.from_embedding(gd, scaled, freeze=False)

    gradient = torch.ones(2, 3, 4)
    twins.remote(IDS).backward(gradient)
    gradient.zero_()
    with pytest.raises(gatherd.FailedPreconditionError, match="changed in place"):
        twins.optimizers[1].step()


def test_a_fused_optimizer_that_steps_and_clears_first_costs_no_step(twins):
    def train(layer, optimizer):
        others = [torch.optim.AdamW(layer.parameters(), fused=True)] * (layer is twins.remote)
        loss(layer).backward()
        for each in *others, optimizer:
            each.step()
            each.zero_grad()

    twins.check(train)


def test_a_neighbours_part_of_the_gradient_may_be_clipped(twins):
    def train(layer, optimizer):
        prompt = nn.Parameter(torch.ones(2, 4))
        torch.cat([prompt, layer(IDS[0])]).sin().sum().backward()
        nn.utils.clip_grad_norm_([prompt], 0.1)
        optimizer.step()

    twins.check(train)


def test_a_hook_on_the_weight_is_refused(twins):
    weight = twins.remote.weight
    for register in weight.register_hook, weight.register_post_accumulate_grad_hook:
        with pytest.raises(gatherd.InvalidArgumentError, match="would never run"):
            register(print)


def test_a_loaded_program_refuses_to_train(gd, tmp_path):
    layer = RemoteEmbedding(gd.put(torch.ones(10, 4), "exported"), freeze=False)
    torch.export.save(torch.export.export(layer, (IDS,)), tmp_path / "layer.pt2")
    program = torch.export.load(tmp_path / "layer.pt2").module()
    with pytest.raises(gatherd.FailedPreconditionError, match="cannot train"):
        program(IDS).sum().backward()
    gd.drop("exported")
