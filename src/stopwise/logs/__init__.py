"""Reading agent logs: one small file a format."""
