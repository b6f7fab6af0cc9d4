"""Limits on what is imported. They sit far above real datasets and exist to refuse mistakes and bombs quickly."""

MAX_PIXELS = 300_000_000
MAX_FILES = 200_000
MAX_BYTES = 200 * 10**9
MAX_FOLDER_DEPTH = 32
MAX_ZIP_DEPTH = 3
MAX_CAPTION_BYTES = 10**6
MAX_TABLE_BYTES = 500 * 10**6
# Pictures barely compress, so a ZIP that swells this much, to this size, does not hold pictures.
MAX_ZIP_RATIO, ZIP_RATIO_FROM_BYTES = 200, 10**9
