"""Certificates for gateways that speak HTTPS."""

import ssl
import subprocess
from pathlib import Path


def certify(folder: Path, subject: str) -> tuple[ssl.SSLContext, str]:
    """A server's context with a self-signed certificate, and the path of that."""
    certificate, key = folder / f"{subject}.crt", folder / f"{subject}.key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test",
                    "-addext", f"subjectAltName={subject}", "-keyout", key, "-out", certificate],
                   check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, str(certificate)
