"""Reading, pairing and inspecting datasets. Nothing here imports torch."""
