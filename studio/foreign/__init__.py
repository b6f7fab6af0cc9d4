"""Converts other trainers' configurations. They are only read: nothing in them is imported, evaluated or run."""
