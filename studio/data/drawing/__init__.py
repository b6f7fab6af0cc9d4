"""Pictures that the project draws itself: the sample set, and what the starter base learns from."""
