"""Where messages come from.

To add a source, implement `base.Source` in a subpackage, and list it in `originals.SOURCES`.
"""
