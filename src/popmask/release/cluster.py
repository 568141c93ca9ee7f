"""Connecting to a Dask cluster, or starting one on this machine."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from popmask.core.errors import InputError
from popmask.core.storage.locations import Location
from popmask.release.operation import Cluster
from popmask.tables.engine import Remote, working_on

CONNECT_SECONDS = 10
_WORKER_SECONDS = 120
_NO_ANSWER = "dask: the scheduler does not answer, or has no worker. Check its address."


def local_cluster(workers: int | None, silence_logs: int = logging.WARNING) -> Any:
    """Processes, because much of the work holds the interpreter's lock.

    Whoever can connect to Dask can run code, so even on loopback it needs a certificate that is made for this cluster.
    Its web pages ask for none and show the text of exceptions, so there are none.
    """
    dask, distributed = import_module("dask"), import_module("distributed")
    with dask.config.set({"distributed.scheduler.http.routes": []}):
        return distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            security=True,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=silence_logs,
        )


def require_workers(client: Any) -> None:
    try:
        client.wait_for_workers(1, _WORKER_SECONDS)
    except (OSError, ValueError):
        raise InputError(_NO_ANSWER) from None


@contextmanager
def on_dask(cluster: Cluster, shared: Location) -> Iterator[None]:
    """Do the block's work on parts there. `shared` is a file that every worker must be able to see."""
    try:
        import distributed
    except ImportError:
        raise InputError("engine: dask needs popmask's dask extra. Install it: pip install 'popmask[dask]'.") from None
    dask: Any = distributed
    with ExitStack() as stack:
        where = cluster.address or stack.enter_context(local_cluster(cluster.workers, logging.CRITICAL))
        try:
            client = stack.enter_context(dask.Client(where, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError):
            raise InputError(_NO_ANSWER) from None
        require_workers(client)
        _require_view(client, shared)
        with working_on(Remote(client.get_executor(pure=False), sum(client.nthreads().values()))):
            yield


def _require_view(client: Any, shared: Location) -> None:
    try:
        is_seen = all(client.run(_sees, shared).values())
    except ImportError:
        raise InputError("dask: a worker lacks popmask. Install the same version on each.") from None
    if not is_seen:
        raise InputError("dask: a worker cannot see --out. Give a URL, or a folder that they all mount at one path.")


def _sees(place: Location) -> bool:
    return place.exists()
