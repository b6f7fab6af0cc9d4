"""What the user enters on the Train and Use tabs, as Gradio components and their event listeners."""
