"""The engine: steps go in, decisions come out. Nothing here does I/O or reads a clock."""
