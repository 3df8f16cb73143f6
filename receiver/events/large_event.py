"""The `Event` that a processor gets when the body is large."""

import functools

from receiver.events.bodies import Body
from receiver.payloads import Json
from receiver.registry import Event


class LargeEvent(Event):
    """This loads `payload` and `raw_body` when they are first read, so a processor pays only for what it uses."""

    _body: Body

    @classmethod
    def of(cls, event: Event, body: Body) -> Event:
        large = object.__new__(cls)
        fields = {name: value for name, value in vars(event).items() if name not in ("payload", "raw_body")}
        vars(large).update(fields, _body=body)
        return large

    @functools.cached_property
    def payload(self) -> Json:
        return self._body.take_payload()

    @functools.cached_property
    def raw_body(self) -> bytes:
        return self._body.raw or b""
