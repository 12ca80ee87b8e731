import pytest


@pytest.fixture(scope="session")
def shared_cluster():
    distributed = pytest.importorskip("dask.distributed")
    from support.clusters import start_cluster

    with start_cluster(2) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(shared_cluster):
    """Two worker processes, as the current client."""
    with shared_cluster.as_current():
        yield shared_cluster
