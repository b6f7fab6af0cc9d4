"""The run folder, which is the truth about a run. Nothing here imports torch."""
