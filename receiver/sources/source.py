"""A source is a named sender. It verifies a request, and finds the events in it."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeVar

from werkzeug.datastructures import Headers

from receiver import logs, payloads
from receiver.sources import batches, places
from receiver.sources.options import Options
from receiver.sources.request import Rejected, Reply, Request
from receiver.sources.schemes.base import Scheme

OWN_ROUTES = {"stripe": "/api/webhooks/stripe", "payments": "/payments/webhook"}
MAX_NAME = 255  # characters of an id or a type; an index entry has a limit
REASONS = ("stale", "mismatch", "malformed", "unsigned")  # The most telling comes first.
T = TypeVar("T")


class Verified(NamedTuple):
    secret: str
    nonce: str  # A signed value that may vouch for one body only, if the provider does not sign the body itself.
    signed_at: float | None = None  # This is worked out only where there may be a nonce.


class Found(NamedTuple):
    """One event of a request."""

    id: str
    type: str
    on_conflict: str
    request: Request  # For an element of a batch, its body is the element's JSON.


@dataclass(frozen=True)
class Source:
    name: str
    scheme_name: str
    schemes: Sequence[Scheme]  # A few providers have a second way to sign. The first scheme does all but verify.
    secrets: tuple[str, ...] = field(repr=False)
    options: Options
    problem: str = ""  # Why the owner's own scheme did not load. This source alone then answers 503.

    @property
    def scheme(self) -> Scheme:
        return self.schemes[0]

    @property
    def path(self) -> str:
        return OWN_ROUTES.get(self.name, f"/webhooks/{self.name}")

    def request(self, body: bytes, headers: Headers, query: str = "", method: str = "POST", url: str = "") -> Request:
        options = self.options
        address, takes_multipart = options.url or url, self.scheme.takes_multipart
        return Request(body, headers, query, method, address, options.tolerance, options.verify_token, takes_multipart)

    def verify(self, *forms: Request) -> Verified:
        """Raise Rejected, with one of REASONS, unless a secret signed one of these forms of a request."""
        reasons, raised = set(), None
        for request in forms:
            for scheme in self.schemes:
                for secret in self.secrets:
                    try:
                        # Only True counts: an owner's scheme that returns its complaint must not let everything in.
                        if scheme.verify_request(request, secret) is True:
                            has_nonce = scheme.nonce_from or self.options.one_id_per_body
                            return (
                                Verified(secret, *scheme.nonce_and_time(request)) if has_nonce else Verified(secret, "")
                            )
                        reasons.add("mismatch")
                    except Rejected as rejected:
                        reasons.add(str(rejected))
                    except Exception as error:  # A stranger chose this input, and libraries raise all sorts on it.
                        reasons.add("malformed")
                        raised = error
        if raised and self.is_owners:  # In an owner's scheme the error may as well be a bug.
            logs.warning("scheme_raised", source=self.name, error=raised)
        raise Rejected(next((reason for reason in REASONS if reason in reasons), "mismatch"))

    @property
    def is_owners(self) -> bool:
        return ":" in self.scheme_name

    def answer_unsigned(self, request: Request) -> Reply | None:
        return self._guarded(lambda: _checked(self.scheme.answer_unsigned(request)))

    def answer_handshake(self, request: Request, secret: str) -> Reply | None:
        return self._guarded(lambda: _checked(self.scheme.answer_handshake(request, secret)))

    def reply(self, request: Request) -> Reply:
        return self._guarded(lambda: _checked(self.scheme.reply_to(request))) or self.options.reply

    def events(self, request: Request) -> Iterator[Found]:
        """Yield the events of a verified request, so that only one is in memory as a payload. Raises TooManyEvents."""
        if self.options.batch_from:
            elements = batches.split(request.body, self.options.batch_from)
        else:
            elements = self._guarded(lambda: self._own_split(request))
        if elements is None:
            yield self._identify(request, self.options.id_from)
            return
        if len(elements) > batches.MOST_EVENTS:
            raise batches.TooManyEvents
        # An id from a header alone would be the same for every element.
        id_from = [place for place in self.options.id_from if "body:" in place or place == places.RANDOM]
        for element in elements:
            yield self._identify(request.with_body(element), id_from, rewritten=not self.options.batch_from)

    def may_spool(self, request: Request) -> bool:
        """What a person is waiting for must not take effect long after they were told that it failed."""
        only_with = self.options.spool_only_with
        return self.options.spool and (not only_with or bool(places.first([only_with], request)))

    def kept_headers(self, headers: Headers) -> dict[str, str]:
        if not self.options.keep_headers:
            return {}
        kept = {name.lower(): headers[name] for name in self.options.keep_headers if name in headers}
        # When a provider drops the X- from its header names, processors still find each value under the old name.
        renamed = [name.lower() for name in self.options.keep_headers if name.lower().removeprefix("x-") in kept]
        return {name: kept[name.removeprefix("x-")] for name in renamed} | kept

    def _own_split(self, request: Request) -> list[bytes] | None:
        if (elements := self.scheme.split_batch(request)) is None:
            return None
        if isinstance(elements, str | bytes | dict):
            raise TypeError("split_batch must return a list or None")
        enough = list(islice(elements, batches.MOST_EVENTS + 1))
        if not enough and isinstance(elements, Iterator):  # In a generator, `return None` only ends the iteration.
            return None
        return [each if isinstance(each, bytes) else json.dumps(each).encode() for each in enough]

    def _guarded(self, ask: Callable[[], T]) -> T | None:
        """A fault in one of a scheme's optional methods must not lose the event, so it counts as no answer."""
        try:
            return ask()
        except Exception as error:
            logs.warning("scheme_raised", source=self.name, error=error)
            return None

    def _identify(self, request: Request, id_from: Sequence[str], rewritten: bool = False) -> Found:
        event_type = self.scheme.special_type(request) or places.first(self.options.type_from, request)
        event_id, on_conflict = places.first(id_from, request), self.options.on_conflict
        if not event_id or "\ufffd" in event_id:  # Fixing the text may have made two different ids alike.
            event_id, on_conflict = hashlib.sha256(self._lasting_text(request, rewritten)).hexdigest(), "new"
        elif len(event_id) > MAX_NAME:
            event_id = hashlib.sha256(event_id.encode()).hexdigest()
        return Found(event_id, event_type[:MAX_NAME] or "unknown", on_conflict, request)

    def _lasting_text(self, request: Request, rewritten: bool) -> bytes:
        """What stays the same when an event is sent again. A scheme's own split may have `rewritten` its JSON."""
        retry_fields = self.options.retry_fields
        may_change = rewritten or any(name in request.payload for name in retry_fields)
        if not (may_change and request.payload) or (
            payloads.has_many_values(request.body) and not request.is_multipart
        ):
            return request.body
        lasting = {name: value for name, value in request.payload.items() if name not in retry_fields}
        return json.dumps(lasting, sort_keys=True).encode()


def _checked(reply: Reply | None) -> Reply | None:
    if not (reply is None or (isinstance(reply, Reply) and isinstance(reply.body, str | bytes))):
        raise TypeError("a reply must be None, or a receiver.Reply of text or bytes")
    return reply
