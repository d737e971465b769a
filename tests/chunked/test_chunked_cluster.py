"""Two worker processes on loopback."""

import os
import signal
import time

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import assert_same, grid

import plait

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")

from test_chunked_rules import chunked, gene_moments, standardise  # noqa: E402

ROWS = (40, 7, 90, 23, 61, 19)
X = grid(sum(ROWS), 9) / 10


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLAIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("PLAIT_NUM_THREADS", raising=False)
        patch.delenv("OMP_NUM_THREADS", raising=False)
        settings = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
        cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings)
        with cluster, distributed.Client(cluster, set_as_default=False) as client:
            yield client


def test_a_worker_keeps_to_its_share_of_the_cores(client):
    assert list(client.run(plait.get_num_threads).values()) == [1, 1]


def test_ragged_chunks_match_numpy_and_scipy(client):
    counts = sp.csr_array(np.where(X > 4, X, 0))
    for function, argument in ((standardise, X), (gene_moments, counts)):
        result = plait.jit(function, strict=True)(chunked(argument, ROWS))
        assert_same(tuple(client.compute(result, sync=True)), function(argument))


def test_each_worker_compiles_once_for_all_chunks(client):
    def square(value):
        return value * value if value > 0 else 0.0

    @plait.jit(strict=True)
    def total(block):
        result = 0.0
        for value in block[:, 0]:
            result += square(value)
        return result

    def task(block):
        return total(block), sum(total.cache_info())

    blocks = np.split(X, np.cumsum(ROWS)[:-1]) * 3
    futures = [client.submit(task, block, pure=False) for block in blocks]
    assert client.gather(futures) == [(total.__wrapped__(block), 1) for block in blocks]


def test_killing_a_worker_loses_nothing(client, tmp_path):
    def load(block, block_id=None):
        if block_id[0] == 4 and not (tmp_path / "killed").exists():
            time.sleep(0.3)  # until this worker holds results of other chunks
            (tmp_path / "killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    workers = client.run(os.getpid).values()
    result = plait.jit(standardise, strict=True)(chunked(X, ROWS).map_blocks(load, meta=X[:0, :0]))
    assert_same(tuple(client.compute(result, sync=True)), standardise(X))
    assert int((tmp_path / "killed").read_text()) in workers
