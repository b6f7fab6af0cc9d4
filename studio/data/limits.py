"""Limits on what is imported. They sit far above real datasets and exist to refuse mistakes and bombs quickly."""

MAX_PIXELS = 300_000_000
MAX_FILES = 200_000
MAX_BYTES = 200 * 10**9
MAX_FOLDER_DEPTH = 32
MAX_ZIP_DEPTH = 3
# Of one pair.
MAX_INPUTS = 12
# A JSON or XML file of boxes (COCO's own training set has 450 MB), a YOLO file or split list, and a class list.
MAX_LABEL_BYTES, MAX_LABEL_TEXT_BYTES, MAX_CLASS_LIST_BYTES = 500 * 10**6, 20 * 10**6, 2 * 10**6
MAX_BOXES_IN_A_PHOTO = 50_000
MAX_MASK_RUNS = 10**6
MAX_CAPTION_BYTES = 10**6
MAX_TABLE_BYTES = 500 * 10**6
MAX_TABLE_ROWS = 2 * 10**6
MAX_TABLE_COLUMNS = 16_384
MAX_TABLE_CELLS = 20 * 10**6
MAX_JSON_DEPTH = 64
# Parquet and XLSX store a repeated text once. Real tables swell some tens of times.
MAX_TABLE_RATIO, TABLE_RATIO_FROM_BYTES = 1000, 50 * 10**6
# Pictures barely compress, so a ZIP that swells this much, to this size, does not hold pictures.
MAX_ZIP_RATIO, ZIP_RATIO_FROM_BYTES = 200, 10**9
# The same holds for pictures inside a Parquet file, which are unpacked to disk.
MAX_PARQUET_RATIO, PARQUET_RATIO_FROM_BYTES = 20, 200 * 10**6
