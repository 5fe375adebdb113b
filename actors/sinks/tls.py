"""The TLS settings of the destinations that speak HTTP."""

import os
import ssl

from tailrace.actors.sinks.options import invalid_option

UNTRUSTED_HINT = "To trust another certificate authority, name it with the option ssl-ca."


def tls_context(path: str | None) -> ssl.SSLContext:
    """Return a context that trusts the authorities in the file that the option `ssl-ca` names, or the system's."""
    try:
        context = ssl.create_default_context(cafile=path and os.path.expanduser(path))
    except (OSError, ValueError):
        raise invalid_option("ssl-ca", "must name a readable file of PEM certificates") from None
    if path:  # Python 3.13 and later require extensions that self-made certificates often lack.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
