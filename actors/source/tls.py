"""This module turns an `ssl-mode` into an SSL context, and explains TLS failures."""

import ssl

from tailrace.actors.source.errors import printable
from tailrace.actors.source.url import Tls
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.urls import HostPort

_HOST_MISMATCH = (62, 64)  # X509_V_ERR_HOSTNAME_MISMATCH, X509_V_ERR_IP_ADDRESS_MISMATCH
_TOO_OLD = ("WRONG_VERSION_NUMBER", "UNSUPPORTED_PROTOCOL", "TLSV1_ALERT_PROTOCOL_VERSION")


def context(tls: Tls) -> ssl.SSLContext:
    """Build the SSL context for these options, and load the files that they name."""
    result = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Some builds of Python, such as Debian's, leave the minimum version to the system, which may set none.
    result.minimum_version = max(result.minimum_version, ssl.TLSVersion.TLSv1_2)
    result.check_hostname = tls.mode == "VERIFY_IDENTITY"
    if tls.ca:
        try:
            result.load_verify_locations(tls.ca)
        except (OSError, ValueError) as error:
            raise _invalid_file(f"ssl-ca {tls.ca!r}", error, "Set ssl-ca to a file of PEM certificates.") from None
    elif result.check_hostname:
        result.load_default_certs()
    else:
        result.verify_mode = ssl.CERT_NONE
    if tls.cert:
        try:
            # Without a password argument, OpenSSL would prompt on the terminal for an encrypted key.
            result.load_cert_chain(tls.cert, tls.key, password="")
        except (OSError, ValueError) as error:
            files = f"ssl-cert {tls.cert!r}" + (f" or ssl-key {tls.key!r}" if tls.key else "")
            hint = "Set ssl-cert to a PEM certificate, and ssl-key to its unencrypted key."
            raise _invalid_file(files, error, hint) from None
    return result


def _invalid_file(files: str, error: OSError | ValueError, hint: str) -> UsageError:
    problem = "cannot be used"
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError):
        problem = f"cannot be read ({error.strerror})"
    return UsageError(f"{files} {problem}.", code="source.invalid_tls_file", hint=hint)


def may_fall_back(tls: Tls, error: BaseException | None) -> bool:
    """Return whether to retry without TLS. PREFERRED does if the server has only TLS 1.1, as 5.7 with yaSSL does."""
    return tls.mode == "PREFERRED" and not tls.cert and isinstance(error, ssl.SSLError) and error.reason in _TOO_OLD


def not_offered(host: HostPort, tls: Tls) -> TailraceError:
    """Return the error for a server without TLS, when the ssl-mode requires it."""
    message = f"the server at {host} does not offer TLS, which ssl-mode={tls.mode} requires."
    hint = "Give the server a certificate (ssl_cert and ssl_key), or use ssl-mode=PREFERRED to connect unencrypted."
    return TailraceError(message, code="source.tls_not_offered", hint=hint)


def handshake_error(host: HostPort, error: ssl.SSLError) -> TailraceError:
    """Explain a failed TLS handshake."""
    if not isinstance(error, ssl.SSLCertVerificationError):
        return TailraceError(
            f"the TLS handshake with the server at {host} failed ({printable(error.reason or error)}).",
            code="source.tls_failed",
            hint="Check that the server supports TLS 1.2 or later, and that it trusts the CA of any ssl-cert.\n"
            "On a network that you trust, add ?ssl-mode=DISABLED to the URL to connect unencrypted.",
        )
    certificate = f"the TLS certificate of the server at {host}"
    if error.verify_code in _HOST_MISMATCH:
        hint = "Put the certificate's host name in the URL, or use ssl-mode=VERIFY_CA, which checks only its CA."
        return TailraceError(f"{certificate} is not issued for {host.host}.", code="source.tls_wrong_host", hint=hint)
    message = f"{certificate} is not trusted ({printable(error.verify_message)})."
    hint = "Set ssl-ca=FILE in the URL to its CA's certificate. MySQL's own is ca.pem in its data folder."
    return TailraceError(message, code="source.tls_untrusted", hint=hint)
