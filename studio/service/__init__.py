"""What a user can do. The browser and the command line are two faces on this, and Python can call it too."""

from studio.service.planning import Plan
from studio.service.studio import Studio

__all__ = ["Plan", "Studio"]
