"""What the outbox, monitoring and the dashboard need."""

revision = "0012_operating"
down_revision = "0011_receiving"


def upgrade() -> None:
    pass
