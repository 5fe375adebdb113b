"""This generates a `ca`, a `server` certificate for 127.0.0.1, a `client` one, and a self-signed `untrusted` one."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa


def generate(folder):
    def name(text):
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    keys, now = {}, datetime.now(UTC)
    for subject, signer in {"ca": "ca", "server": "ca", "client": "ca", "untrusted": "untrusted"}.items():
        key = keys[subject] = rsa.generate_private_key(65537, 2048)
        draft = x509.CertificateBuilder(
            name(signer), name(subject), key.public_key(), len(keys), now - timedelta(1), now + timedelta(1)
        ).add_extension(x509.BasicConstraints(subject == signer, None), critical=False)
        if subject == "server":
            address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
            draft = draft.add_extension(x509.SubjectAlternativeName([address]), critical=False)
        pem = serialization.Encoding.PEM
        (folder / f"{subject}.pem").write_bytes(draft.sign(keys[signer], hashes.SHA256()).public_bytes(pem))
        (folder / f"{subject}.key").write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
        )
    return folder
