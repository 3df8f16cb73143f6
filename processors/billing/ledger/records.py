"""The records that billing stores, one type for each table."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import ClassVar, Self

from sqlalchemy import ColumnElement, Connection, Table, select

from processors.billing.ledger import tables
from receiver.payloads import Json

GIVING_ACCESS = ("paid", "partially_refunded")
# Any other status of a dispute flags the account, so that a person looks at a status that Stripe adds later.
HARMLESS = ("won", "warning_closed", "prevented")
CLOSED = (*HARMLESS, "lost")
# No fact shows these fields, so a change in one needs no new version.
BOOKKEEPING = frozenset(
    ("version", "read_at", "named_account", "named_by", "settled_account", "refunds", "billed_products", "received_at")
)


@dataclass(frozen=True, kw_only=True)
class Item:
    product_id: str | None
    price_id: str | None
    lookup_key: str | None
    description: str | None
    quantity: int | None
    unit_amount: int | None
    currency: str | None
    interval: str | None
    interval_count: int | None
    shippable: bool


@dataclass(frozen=True, kw_only=True)
class OrderItem(Item):
    amount_total: int | None


@dataclass(frozen=True, kw_only=True)
class Line:
    product_id: str | None
    price_id: str | None
    lookup_key: str | None
    description: str | None
    quantity: int | None
    amount: int
    proration: bool
    one_time: bool  # The line sells something outright: it is no period of a subscription, proration or credit.
    shippable: bool
    period_start: str | None
    period_end: str | None


@dataclass(frozen=True, kw_only=True)
class Row:
    kind: ClassVar[str]
    table: ClassVar[Table]
    lists: ClassVar[dict[str, type]] = {}  # These columns hold a JSON list of records of the given type.

    id: str
    created_at: datetime | None
    stripe_account: str | None
    livemode: bool
    read_at: datetime  # This is when the read began, so the row has every change from before then.

    @property
    def holder(self) -> str:
        """Rows whose accounts depend on each other have one holder: their customer, or else a guest's purchase."""
        names = ("customer_id", "subscription_id", "order_id", "id")
        return next(str(value) for name in names if (value := getattr(self, name, None)))

    @classmethod
    def where(cls, db: Connection, *conditions: ColumnElement[bool]) -> list[Self]:
        """Return the records that match, newest first."""
        query = select(cls.table).where(*conditions).order_by(cls.table.c.created_at.desc(), cls.table.c.id.desc())
        return [cls.from_row(dict(row)) for row in db.execute(query).mappings()]

    @classmethod
    def from_row(cls, row: Json) -> Self:
        lists: Json = {name: [of(**each) for each in row[name]] for name, of in cls.lists.items()}
        return cls(**row | lists)

    @classmethod
    def get(cls, db: Connection, object_id: str) -> Self | None:
        return next(iter(cls.where(db, cls.table.c.id == object_id)), None)


@dataclass(frozen=True, kw_only=True)
class Refund(Row):
    kind = "refund"
    table = tables.billing_refunds

    status: str
    amount: int
    currency: str
    failure_reason: str | None
    charge_id: str | None
    payment_intent_id: str | None
    place: int  # Stripe lists a payment's refunds newest first, and several can be made in one second.
    customer_id: str | None = None
    order_id: str | None = None
    invoice_id: str | None = None

    @property
    def counts(self) -> bool:
        return self.status not in ("failed", "canceled")


@dataclass(frozen=True, kw_only=True)
class Owned(Row):
    account: str | None = None  # Only `owner.assign` sets this and its source.
    account_source: str | None = None
    named_account: str | None = None  # This is the account that the object itself names at Stripe.


@dataclass(frozen=True, kw_only=True)
class Customer(Owned):
    kind = "customer"
    table = tables.billing_customers

    email: str | None
    name: str | None
    deleted: bool


@dataclass(frozen=True, kw_only=True)
class Record(Owned):
    """A purchase or a dispute, of which the app may be told."""

    customer_id: str | None
    status: str
    named_by: str | None = None
    settled_account: str | None = None  # If set, this stands in for what the customer's other purchases name.
    ours: bool = True
    version: int = 0


@dataclass(frozen=True, kw_only=True)
class Order(Record):
    """A Checkout Session in payment mode, or a PaymentIntent that names its prices."""

    kind = "order"
    table = tables.billing_orders
    lists = {"items": OrderItem}  # noqa: RUF012

    amount_total: int
    amount_received: int
    amount_refunded: int
    received_at: datetime | None
    currency: str | None
    payment_intent_id: str | None
    email: str | None
    items: list[OrderItem]
    shipping: Json | None
    metadata: Json
    invoice_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Subscription(Record):
    kind = "subscription"
    table = tables.billing_subscriptions
    lists = {"items": Item}  # noqa: RUF012

    price_id: str | None
    current_period_end: datetime | None
    cancel_at: datetime | None
    trial_end: datetime | None
    session_id: str | None
    items: list[Item]
    metadata: Json
    collection_paused: bool = False
    ended_at: datetime | None = None
    billed_products: list[str] = field(default_factory=list)  # We have seen each of these among its items.


@dataclass(frozen=True, kw_only=True)
class Invoice(Record):
    kind = "invoice"
    table = tables.billing_invoices
    lists = {"lines": Line}  # noqa: RUF012

    subscription_id: str | None
    order_id: str | None = None
    number: str | None
    billing_reason: str | None
    amount_total: int
    amount_due: int
    amount_paid: int
    amount_remaining: int
    amount_refunded: int
    amount_credited: int
    monthly_amount: int | None
    # For each payment, this has the amount refunded and the version of the read that said so.
    refunds: dict[str, list[int]]
    currency: str
    payment_intent_id: str | None
    lines: list[Line]
    hosted_invoice_url: str | None
    invoice_pdf: str | None
    due_at: datetime | None
    paid_at: datetime | None
    received_at: datetime | None
    attempt_count: int
    next_payment_attempt: datetime | None
    email: str | None

    @property
    def is_given_back(self) -> bool:
        """The view `billing_held_items` has the same rule."""
        given_back = self.amount_refunded + self.amount_credited
        return given_back > 0 and given_back >= max(self.amount_total, self.amount_paid)

    @property
    def is_written_off(self) -> bool:
        """Stripe calls an invoice paid once credit notes have left nothing to pay."""
        return self.is_given_back and not self.amount_paid


@dataclass(frozen=True, kw_only=True)
class Dispute(Record):
    kind = "dispute"
    table = tables.billing_disputes

    flags_account: bool
    amount: int
    currency: str | None
    reason: str | None
    evidence_due_by: datetime | None
    charge_id: str | None
    payment_intent_id: str | None
    order_id: str | None = None
    subscription_id: str | None = None
    invoice_id: str | None = None


RECORDS: dict[str, type[Record]] = {of.kind: of for of in (Order, Subscription, Invoice, Dispute)}


def differences(stored: Row, wanted: Row) -> list[str]:
    names = (each.name for each in fields(stored) if each.name not in BOOKKEEPING)
    return [name for name in names if getattr(stored, name) != getattr(wanted, name)]


def version_at(time: datetime) -> int:
    """A version comes from the clock, so that it still grows after a database has been restored."""
    return int(time.timestamp() * 1000)
