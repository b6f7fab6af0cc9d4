"""Conversations, from any of the ways in which people store them."""
