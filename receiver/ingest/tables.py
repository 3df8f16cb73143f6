"""The tables of ingest. schema.sql explains each column."""

from sqlalchemy import Column, Index, LargeBinary, Table, Text

from receiver.database.tables import Time, metadata, required

webhook_nonces = Table(
    "webhook_nonces",
    metadata,
    Column("provider", Text, primary_key=True),
    Column("nonce", Text, primary_key=True),
    required("digest", LargeBinary),
    required("expires_at", Time),
    Index("webhook_nonces_expiry", "expires_at"),
)
