"""The functions that a metric can apply to a fact's rows."""
