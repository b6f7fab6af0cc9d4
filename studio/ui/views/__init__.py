"""One module for each tab: what it shows, and what its buttons do."""
