"""How the bytes of a message or a file become fields."""
