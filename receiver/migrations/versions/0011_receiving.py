"""What receiving needs."""

revision = "0011_receiving"
down_revision = "0010_events"


def upgrade() -> None:
    pass
