"""The TLS settings of the destinations that speak HTTP, and of the schema registry."""

import os
import ssl
from collections.abc import Mapping

from tailrace.actors.sinks.options import TLS_OPTIONS, invalid_option

UNTRUSTED_HINT = "To trust another certificate authority, name it with the option ssl-ca."


def tls_context(options: Mapping[str, str], prefix: str = "") -> ssl.SSLContext:
    """Return a context for the `TLS_OPTIONS`, whose names start with `prefix`.

    It trusts the authorities in `ssl-ca`, or else the system's. It presents the certificate in `ssl-cert`, if any.
    """
    authorities, certificate, key = (
        os.path.expanduser(options[prefix + name]) if prefix + name in options else None for name in TLS_OPTIONS
    )
    try:
        context = ssl.create_default_context(cafile=authorities)
    except (OSError, ValueError):
        raise invalid_option(f"{prefix}ssl-ca", "must name a readable file of PEM certificates") from None
    if authorities:  # Python 3.13 and later require extensions that self-made certificates often lack.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if certificate is not None:
        try:
            context.load_cert_chain(certificate, key, password="")
        except (OSError, ValueError):
            problem = f"must name a readable PEM certificate, whose unencrypted key is in it or in {prefix}ssl-key"
            raise invalid_option(f"{prefix}ssl-cert", problem) from None
    elif key is not None:
        raise invalid_option(f"{prefix}ssl-key", f"needs the option {prefix}ssl-cert")
    return context
