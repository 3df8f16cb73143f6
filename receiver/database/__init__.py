"""What every feature needs from Postgres and Redis. Each feature keeps its own tables and SQL."""
