"""One module for each family in `studio.models.catalog`."""
