"""Derives a pair key as docs/reference/protocol.md describes it, with no code in common with imdp.

Usage: derive.py APP_ID PRIVATE_HEX APP_ID PRIVATE_HEX. It prints both public keys, the shared secret and the pair key.
"""

import base64
import hashlib
import hmac
import sys

P = 2**255 - 19


def x25519(private, point):
    """The Montgomery ladder of RFC 7748, section 5."""
    k = int.from_bytes(private, "little") & (2**254 - 8) | 2**254
    u = int.from_bytes(point, "little")
    x2, z2, x3, z3 = 1, 0, u, 1
    for t in reversed(range(255)):
        if k >> t & 1:
            x2, z2, x3, z3 = x3, z3, x2, z2
        aa, bb = (x2 + z2) ** 2, (x2 - z2) ** 2
        da, cb = (x3 - z3) * (x2 + z2), (x3 + z3) * (x2 - z2)
        x3, z3 = (da + cb) ** 2 % P, u * (da - cb) ** 2 % P
        x2, z2 = aa * bb % P, (aa - bb) * (aa + 121665 * (aa - bb)) % P
        if k >> t & 1:
            x2, z2, x3, z3 = x3, z3, x2, z2
    return (x2 * pow(z2, P - 2, P) % P).to_bytes(32, "little")


def public_text(point):
    prefix = b"imdp_public_"
    checksum = hashlib.sha256(prefix + point).digest()[:4]
    return (prefix + base64.b32encode(point + checksum).lower().rstrip(b"=")).decode()


ids = sys.argv[1::2]
privates = [bytes.fromhex(text) for text in sys.argv[2::2]]
points = [x25519(private, (9).to_bytes(32, "little")) for private in privates]
texts = [public_text(point) for point in points]
secret = x25519(privates[0], points[1])
info = "IMDP-PAIR-KEY-V1\n" + "".join(f"{app}\n{text}\n" for app, text in sorted(zip(ids, texts)))
extracted = hmac.digest(bytes(32), secret, "sha256")
print(*texts, secret.hex(), hmac.digest(extracted, info.encode() + b"\x01", "sha256").hex())
