"""The records, their tables, and whose they are. Nothing here uses the network."""
