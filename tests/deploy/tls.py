"""Certificates for a test's own Dask cluster, and a way to see whom that cluster admits."""

import socket
import ssl
import subprocess
from pathlib import Path
from urllib.parse import urlsplit


def certificates(folder):
    """Make a set, and give the settings under `dask` that name it."""
    subprocess.run([Path(__file__).parents[2] / "deploy/make-secrets", folder], check=True, capture_output=True)
    return {"tls_ca_file": f"{folder}/ca.pem", "tls_cert": f"{folder}/dask.pem", "tls_key": f"{folder}/dask.key"}


def greets(scheduler, tls_ca_file, tls_cert=None, tls_key=None):
    """Whether the scheduler starts Dask's handshake. Dask's own client would not even call without a certificate."""
    context, address = ssl.create_default_context(cafile=tls_ca_file), urlsplit(scheduler)
    context.check_hostname = False
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if tls_cert:
        context.load_cert_chain(tls_cert, tls_key)
    try:
        with context.wrap_socket(socket.create_connection((address.hostname, address.port), 30)) as connection:
            return bool(connection.recv(1))
    except (ssl.SSLError, ConnectionResetError):
        return False
