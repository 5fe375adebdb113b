"""Checks a client's password. Canal uses the same scheme as MySQL's mysql_native_password."""

import hashlib
import hmac
import re
from typing import NamedTuple, Self


def _sha1(data: bytes) -> bytes:
    return hashlib.sha1(data).digest()


class Account(NamedTuple):
    """The user and the password hash that clients must log in with."""

    user: bytes
    digest: bytes
    """SHA1(SHA1(password)), which Canal's setting `canal.passwd` holds in hex."""

    @classmethod
    def of(cls, user: bytes, password: bytes) -> Self:
        """Return the account for a plain password."""
        return cls(user, _sha1(_sha1(password)))

    def __repr__(self) -> str:
        return "Account(...)"

    def accepts_login(self, user: bytes, answer: bytes, seed: bytes) -> bool:
        """Check a login. `answer` is SHA1(password) XOR SHA1(seed + digest) in hex; canal-python sends the password."""
        hashes = [_sha1(answer)]
        if re.fullmatch(rb"[0-9a-fA-F]{40}", answer):
            hashes.append((int(answer, 16) ^ int.from_bytes(_sha1(seed + self.digest))).to_bytes(20))
        knows = any(hmac.compare_digest(_sha1(each), self.digest) for each in hashes)
        return hmac.compare_digest(user, self.user) and knows
