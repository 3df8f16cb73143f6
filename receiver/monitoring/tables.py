"""The tables of monitoring. schema.sql explains each column."""

from sqlalchemy import BigInteger, Column, Table, Text

from receiver.database.tables import Time, metadata, required

webhook_tallies = Table(
    "webhook_tallies",
    metadata,
    Column("hour", Time, primary_key=True),
    Column("provider", Text, primary_key=True),
    Column("origin", Text, primary_key=True),
    required("count", BigInteger),
)
