"""What each `ssl-mode` asks of a connection."""

import ssl

from tailrace.actors.source.errors import printable
from tailrace.actors.source.url import Host, Tls
from tailrace.protocol.errors import TailraceError, UsageError

_WRONG_NAME = (62, 64)  # X509_V_ERR_HOSTNAME_MISMATCH, X509_V_ERR_IP_ADDRESS_MISMATCH
_TOO_OLD = ("WRONG_VERSION_NUMBER", "UNSUPPORTED_PROTOCOL", "TLSV1_ALERT_PROTOCOL_VERSION")


def context(tls: Tls) -> ssl.SSLContext:
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Some builds of Python, such as Debian's, leave the floor to the system, which may set none.
    made.minimum_version = max(made.minimum_version, ssl.TLSVersion.TLSv1_2)
    made.check_hostname = tls.mode == "VERIFY_IDENTITY"
    if tls.ca:
        try:
            made.load_verify_locations(tls.ca)
        except (OSError, ValueError) as error:
            raise UsageError(f"ssl-ca {tls.ca!r} {_fault(error)}. It must be a file of PEM certificates.") from None
    elif made.check_hostname:
        made.load_default_certs()
    else:
        made.verify_mode = ssl.CERT_NONE
    if tls.cert:
        try:
            # With no password given, OpenSSL would ask the terminal for that of an encrypted key.
            made.load_cert_chain(tls.cert, tls.key, password="")
        except (OSError, ValueError) as error:
            files = f"ssl-cert {tls.cert!r}" + (f" or ssl-key {tls.key!r}" if tls.key else "")
            raise UsageError(
                f"{files} {_fault(error)}.\nssl-cert must be a PEM certificate, and ssl-key its key, not encrypted."
            ) from None
    return made


def _fault(error: Exception) -> str:
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError):
        return f"cannot be read ({error.strerror})"
    return "cannot be used"


def may_go_without(tls: Tls, error: BaseException | None) -> bool:
    """To PREFERRED, a server with only TLS 1.1, as in 5.7's builds on yaSSL, is one without TLS."""
    return tls.mode == "PREFERRED" and not tls.cert and isinstance(error, ssl.SSLError) and error.reason in _TOO_OLD


def not_offered(host: Host, tls: Tls) -> TailraceError:
    return TailraceError(
        f"the server at {host} does not offer TLS, which ssl-mode={tls.mode} asks for.\n"
        "Give it a certificate (its options ssl_cert and ssl_key), or use ssl-mode=PREFERRED to go on unencrypted."
    )


def failure(host: Host, error: ssl.SSLError) -> TailraceError:
    if not isinstance(error, ssl.SSLCertVerificationError):
        return TailraceError(
            f"TLS with the server at {host} failed ({printable(error.reason or error)}).\n"
            "The server must speak TLS 1.2 or later, and trust the signer of ssl-cert if that is given.\n"
            "On a network that you trust, ?ssl-mode=DISABLED in the URL goes without TLS."
        )
    if error.verify_code in _WRONG_NAME:
        return TailraceError(
            f"the TLS certificate of the server at {host} is not made out to {host.name}.\n"
            "Put the name that it bears in the URL, or use ssl-mode=VERIFY_CA, which checks only its signer."
        )
    return TailraceError(
        f"the TLS certificate of the server at {host} is not trusted ({printable(error.verify_message)}).\n"
        "Set ssl-ca=FILE in the URL to the certificate of its signer (MySQL's own is ca.pem in its data folder)."
    )
