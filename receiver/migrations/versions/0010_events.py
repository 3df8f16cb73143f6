"""Keys, and the end of what only old rows needed."""

revision = "0010_events"
down_revision = "0009_watches"


def upgrade() -> None:
    pass
