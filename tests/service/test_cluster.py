import httpx
import pytest
from distributed import Client

from popmask.release.cluster import local_cluster


@pytest.mark.drill
def test_a_local_dask_cluster_serves_only_the_process_that_started_it():
    with local_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:
        assert client.submit(abs, -1).result() == 1
        with pytest.raises(OSError, match=r"closed|Timed out"):
            Client(f"tcp://127.0.0.1:{cluster.scheduler.port}", timeout=2, set_as_default=False)
        page = f"http://127.0.0.1:{cluster.scheduler.http_server.port}/info/main/exceptions.html"
        assert httpx.get(page, trust_env=False).status_code == 404
