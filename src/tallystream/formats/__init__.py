"""How the bytes of a message or a file become fields.

To add a format, implement `base.Format` in a subpackage, and list it in `known.FORMATS`.
"""
