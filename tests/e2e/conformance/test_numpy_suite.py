"""NumPy's own multi-index tests, with gatherd as the indexer."""

import numpy as np
import pytest
from numpy._core.tests import test_indexing

import gatherd
from support.arrays import assert_same
from support.keys import numpy_index


class TestNumpySuite(test_indexing.TestMultiIndexingAutomated):
    @pytest.fixture(autouse=True)
    def _connect(self, gd, device):
        self.index = lambda x, key: gd.index(x, key, device=device)
        self.checked = 0
        yield
        assert self.checked > 0

    def _check_multi_index(self, arr, index):
        self.checked += 1
        try:
            expected = numpy_index(
                arr, tuple(np.asarray(i) if type(i) is list else i for i in index)
            )
        except IndexError:
            with pytest.raises(gatherd.Error) as raised:
                self.index(arr, index)
            assert isinstance(raised.value, IndexError)
        else:
            assert_same(self.index(arr, index), expected)

    def _check_single_index(self, arr, index):
        self._check_multi_index(arr, (index,))
