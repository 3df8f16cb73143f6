"""The ways of signing, by the name that a provider's entry gives as its `SCHEME`."""

from receiver.sources.schemes import handshakes
from receiver.sources.schemes.adyen import Adyen
from receiver.sources.schemes.base import Scheme
from receiver.sources.schemes.forms import Gitea, Mailgun
from receiver.sources.schemes.meta import Meta
from receiver.sources.schemes.passwords import Basic, Token
from receiver.sources.schemes.signed import Signed
from receiver.sources.schemes.standard import Polar, Standard, Supabase
from receiver.sources.schemes.stripe import Stripe
from receiver.sources.schemes.urls import HubSpot, Twilio

CLASSES: dict[str, type[Scheme]] = {
    "hmac": Signed,
    "token": Token,
    "basic": Basic,
    "standard": Standard,
    # Each class below holds only what settings cannot say about one provider.
    "adyen": Adyen,
    "discord": handshakes.Discord,
    "dropbox": handshakes.Dropbox,
    "gitea": Gitea,
    "hubspot": HubSpot,
    "intercom": handshakes.Intercom,
    "mailgun": Mailgun,
    "meta": Meta,
    "notion": handshakes.Notion,
    "polar": Polar,
    "slack": handshakes.Slack,
    "stripe": Stripe,
    "supabase": Supabase,
    "twilio": Twilio,
    "twitch": handshakes.Twitch,
    "woocommerce": handshakes.WooCommerce,
    "zoom": handshakes.Zoom,
}
