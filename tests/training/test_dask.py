import runpy
import types
from pathlib import Path

import numpy as np
import psutil
import pytest

from minigrad import nn
from minigrad.nn import functional as F

pytestmark = pytest.mark.slow  # it starts a cluster
EXAMPLE = Path(__file__).parents[2] / "examples" / "dask_cluster.py"
example = types.SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


@pytest.fixture(scope="module")
def client():
    with example.connect() as client:
        yield client


@pytest.mark.parametrize("rows", [101, 2])
def test_uneven_shards_give_the_gradient_of_one_process(client, rows):
    points, arms = data = example.spirals(rows, seed=0)
    model = nn.MLP([2, 8, 3], dtype=np.float64)
    loss = F.cross_entropy(model(points), arms)
    loss.backward()
    expected = [param.grad.copy() for param in model.parameters()]
    model.zero_grad()

    found = example.backward_on_cluster(client, model, example.scatter_rows(client, data, 3))
    assert found == pytest.approx(loss.item(), rel=1e-12)
    for param, grad in zip(model.parameters(), expected, strict=True):
        np.testing.assert_allclose(param.grad, grad, rtol=1e-10, atol=1e-15)


def test_a_sweep_gives_the_models_of_one_process(client):
    data, settings = example.spirals(64, seed=0), [(4, 0.01), (6, 0.1)]
    for each, model in zip(settings, example.sweep(client, settings, 2, data), strict=True):
        expected = example.train(*each, 2, data)
        np.testing.assert_allclose(model(data[0]).data, expected(data[0]).data, atol=1e-5)


def test_the_local_cluster_listens_on_loopback_only(client):
    us = psutil.Process()
    sockets = [s for p in (us, *us.children(recursive=True)) for s in p.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}


def test_connects_to_a_scheduler_by_its_address(client):
    with example.connect(client.scheduler.address) as second:
        assert second.nthreads() == client.nthreads()
