"""Files as a source: their formats, their identity, and loading them."""
