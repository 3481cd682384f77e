"""Handles in the worker processes of a DataLoader."""

import multiprocessing

import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

import gatherd

pytestmark = pytest.mark.extras


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_two_workers_give_the_right_batches_in_every_epoch(server, method):
    # Importing PyTorch takes seconds, so these two start their workers from one import.
    multiprocessing.set_forkserver_preload(["torch"])
    persistent = method == "spawn"

    values = torch.randn(1024, 1024)
    with gatherd.connect(server.address) as gd:
        table = gd.put(values)
        held = table[:512]
        order = torch.Generator()
        batches = BatchSampler(RandomSampler(values, generator=order), 200, drop_last=False)
        loader = DataLoader(
            table,
            sampler=batches,
            batch_size=None,
            num_workers=2,
            multiprocessing_context=method,
            persistent_workers=persistent,
            timeout=300,
        )
        for epoch in range(3):
            order.manual_seed(epoch)
            expected = list(batches)
            order.manual_seed(epoch)
            for ids, rows in zip(expected, loader, strict=True):
                assert torch.equal(rows, values[ids])
                assert torch.equal(table[ids], rows)
        del loader
        assert torch.equal(held, values[:512])
        assert torch.equal(table[:], values)
