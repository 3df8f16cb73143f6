"""Gitea and Mailgun, which each post a form in a way of their own."""

import binascii
import re

from receiver.sources.request import Request
from receiver.sources.schemes.signed import Signed

# A form with any further field is refused, since the signature would not cover it.
ONLY_PAYLOAD = re.compile(rb"payload=(?:[\w.~+*-]++|%[0-9A-Fa-f]{2})*+")
AS_QUOTED_PRINTABLE = bytes.maketrans(b"%+", b"= ")


class Gitea(Signed):
    """In a form, Gitea signs only the JSON that the field `payload` holds."""

    def verify_request(self, request: Request, secret: str) -> bool:
        if super().verify_request(request, secret):
            return True
        if not (request.is_form and ONLY_PAYLOAD.fullmatch(request.body)):
            return False
        # urllib takes fifteen times a form's size in memory to decode it. This decoder differs only in its escape mark.
        inner = binascii.a2b_qp(memoryview(request.body.translate(AS_QUOTED_PRINTABLE))[len("payload=") :])
        return super().verify_request(request.with_body(inner), secret)


class Mailgun(Signed):
    takes_multipart = True
