"""Pictures with long descriptions."""
