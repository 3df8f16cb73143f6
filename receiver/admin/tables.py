"""The dashboard's tables. schema.sql explains each column."""

from sqlalchemy import Column, Table, Text
from sqlalchemy.dialects.postgresql import JSONB

from receiver.database.tables import Time, metadata, required

webhook_forms = Table(
    "webhook_forms",
    metadata,
    Column("digest", Text, primary_key=True),
    required("at", Time, "now()"),
    Column("answer", JSONB),
)
