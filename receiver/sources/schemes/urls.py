"""Twilio and HubSpot, which each sign the URL in a way of their own."""

import hashlib
import re
from urllib.parse import parse_qsl, unquote, urlsplit

from receiver.sources import places
from receiver.sources.request import Rejected, Request
from receiver.sources.schemes.signed import Signed

BODY_HASH = "bodySHA256"
MOST_FIELDS = 1000
LARGEST_FORM = 2**20  # Twilio's are far smaller, and decoding one takes fifteen times its size in memory.
LOGIN = re.compile("//[^/?#]*@")
DECODED_BY_HUBSPOT = re.compile("%(?:3A|2F|3F|40|21|24|27|28|29|2A|2C|3B)")


class Twilio(Signed):
    """Twilio signs the URL and then a form's sorted fields. For JSON it puts the body's hash in the URL instead."""

    def signed_urls(self, request: Request) -> list[str]:
        url = request.url
        if BODY_HASH in request.query and BODY_HASH not in url:  # The setting has a query of its own.
            url = f"{url}&{BODY_HASH}={request.query[BODY_HASH]}"
        parts = urlsplit(url)
        usual_port = 443 if parts.scheme == "https" else 80
        # Depending on the product, Twilio signs the URL with its port or without.
        other_host = parts.netloc.rpartition(":")[0] if parts.port else f"{parts.netloc}:{usual_port}"
        urls = [url, url.replace(parts.netloc, other_host, 1)]
        # It leaves out a login that the URL has.
        return list(dict.fromkeys([*(LOGIN.sub("//", each, 1) for each in urls), *urls]))

    def signed_text(self, request: Request, outline: Request, timestamp: str, url: str) -> list[bytes]:
        if promised := dict(parse_qsl(urlsplit(url).query)).get(BODY_HASH):
            if promised != hashlib.sha256(request.body).hexdigest():
                raise Rejected("mismatch")
            return [url.encode()]
        if len(request.body) > LARGEST_FORM:
            raise Rejected("malformed")
        # Latin-1 keeps every byte as it is, whatever the form's own encoding.
        fields = parse_qsl(request.body.decode("latin-1"), True, encoding="latin-1", max_num_fields=MOST_FIELDS)
        return [url.encode(), *((name + value).encode("latin-1") for name, value in sorted(set(fields)))]

    def sign_request(self, request: Request, secret: str, event_id: str) -> Request:
        if not request.is_form:
            request = places.put(f"query:{BODY_HASH}", hashlib.sha256(request.body).hexdigest(), request)
        return super().sign_request(request, secret, event_id)


class HubSpot(Signed):
    def signed_urls(self, request: Request) -> list[str]:
        return [DECODED_BY_HUBSPOT.sub(lambda escape: unquote(escape[0]), request.url)]
