"""One module or folder for each kind of training. `registry.py` lists them."""
