"""A detector that finds and counts objects."""

from studio.recipes.detect.settings import register_detector

__all__ = ["register_detector"]
