"""transformers, imported quietly and by one thread at a time."""

import threading

import transformers

IMPORTING = threading.RLock()
"""Its classes are imported at first use, which is not safe from two threads at once."""

# What it would warn of is checked here and raised; its bars would garble the studio's own.
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

__all__ = ["IMPORTING", "transformers"]
