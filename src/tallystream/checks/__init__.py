"""`check` and `store check`: tries the user's own services before a worker depends on them."""
