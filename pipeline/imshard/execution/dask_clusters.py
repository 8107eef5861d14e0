"""The three ways to a Dask client: threads of this process, a scheduler's address, or a cluster class.

Each function leaves on an ExitStack whatever must be closed.
"""

import logging
import warnings
from asyncio import AbstractEventLoop
from contextlib import ExitStack, suppress
from pkgutil import resolve_name
from typing import Any

import dask
from distributed import Client, LocalCluster, Security
from distributed.deploy import Cluster

from imshard.config.settings import ClusterAccess
from imshard.errors import RunError, UsageError

_QUIET_DASK = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1GB",
    "distributed.scheduler.worker-ttl": None,
}
_IDLE_CHECKS = 30
"""Dask looks once a second. A worker must outlast the driver's own work between two stages."""


def start_local(started: ExitStack, threads: int) -> Client:
    """Threads of this process that talk in memory: no port takes tasks, and the heavy work is in sandboxes."""
    with dask.config.set(_QUIET_DASK), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Dask warns when a laptop has no network.
        cluster = LocalCluster(
            n_workers=1,
            threads_per_worker=threads,
            processes=False,
            protocol="inproc://",
            memory_limit=0,
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        started.callback(_close_quietly, cluster)
        client = Client(cluster, set_as_default=False)
        return _closed_with(started, client)


def connect(started: ExitStack, address: str, access: ClusterAccess) -> Client:
    """A client of a scheduler that is already running."""
    security, encrypted = _security(access), address.startswith("tls://")
    if encrypted and not (security or Security()).get_tls_config_for_role("client")["cert"]:
        raise RunError(
            f"The scheduler at {address} needs a certificate. Set dask.tls_ca_file, dask.tls_cert and dask.tls_key."
        )
    try:
        client = Client(address, timeout=access.connect_seconds, security=security, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        reason, also = _one_line(error.__cause__ or error), " and the certificate" if encrypted else ""
        raise RunError(f"Cannot use the Dask scheduler at {address}: {reason}. Check the address{also}.") from None
    return _closed_with(started, client)


def start_cluster(started: ExitStack, access: ClusterAccess) -> Client:
    """A client of a new cluster of the class that the settings name."""
    kind = _cluster_class(str(access.cluster))
    if access.maximum is not None and access.maximum < access.minimum:
        raise UsageError(f"dask.maximum ({access.maximum}) cannot be below dask.minimum ({access.minimum}).")
    security = _security(access)
    try:
        cluster = kind(**({"security": security} if security else {}) | access.options)
        started.callback(cluster.close)  # With no time limit: what is left behind may be paid for by the hour.
        if access.maximum is not None:
            cluster.adapt(minimum=access.minimum, maximum=access.maximum, wait_count=_IDLE_CHECKS)
        elif "n_workers" not in access.options:
            cluster.scale(access.minimum)
        client = Client(cluster, timeout=access.connect_seconds, set_as_default=False)
    except Exception as error:  # Each kind of cluster has its own types.
        raise RunError(f"Cannot start {access.cluster}: {_one_line(error)}. Check dask.options.") from None
    return _closed_with(started, client)


def _cluster_class(name: str) -> Any:
    try:
        kind = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Setting 'dask.cluster' names {name}, which cannot be imported: {error}.") from None
    if not (isinstance(kind, type) and issubclass(kind, Cluster)):  # A settings file must not call just anything.
        raise UsageError(f"Setting 'dask.cluster' takes a class such as dask_jobqueue.SLURMCluster, not {name}.")
    return kind


def _security(access: ClusterAccess) -> Security | None:
    """None leaves TLS to Dask's own configuration. A new cluster's scheduler and workers share the certificate."""
    if not (access.tls_ca_file or access.tls_cert or access.tls_key):
        return None
    if not (access.tls_ca_file and access.tls_cert):
        raise UsageError("TLS needs dask.tls_ca_file and dask.tls_cert, and dask.tls_key unless that holds the key.")
    files = {
        f"tls_{role}_{part}": path
        for role in ("client", "scheduler", "worker")
        for part, path in (("cert", access.tls_cert), ("key", access.tls_key))
    }
    security = Security(require_encryption=True, tls_ca_file=access.tls_ca_file, **files)
    try:
        security.get_connection_args("client")
    except OSError as error:
        named = ", ".join(filter(None, (access.tls_ca_file, access.tls_cert, access.tls_key)))
        raise UsageError(f"Cannot load the TLS files {named}: {error.strerror or error}.") from None
    return security


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split()).rstrip(".")[:300] or type(error).__name__


def _closed_with(started: ExitStack, client: Client) -> Client:
    def report(loop: AbstractEventLoop, context: dict[str, Any]) -> None:
        """A wait between batches of messages may time out just as the loop stops, and nobody is left to hear it."""
        if not (isinstance(context.get("exception"), TimeoutError) and "never retrieved" in context["message"]):
            loop.default_exception_handler(context)

    client.loop.asyncio_loop.set_exception_handler(report)  # type: ignore[union-attr]
    started.callback(_close_quietly, client)
    return client


def _close_quietly(thing: Any) -> None:
    with suppress(TimeoutError):  # A task in a long native call cannot be interrupted.
        thing.close(timeout=3)
