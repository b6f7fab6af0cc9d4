"""Diptych: a desktop training studio that shows before and after on examples it never trained on."""

__version__ = "0.1.0"
