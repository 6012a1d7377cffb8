"""Bounds far above real data. Past them a file is broken, and reading on would only be slow."""

MAX_FIELD_CHARACTERS = 2_000_000
MAX_NESTING = 32  # Of the lists and objects inside a field.
MAX_CHOICES = 1_000
MAX_UNPACKED_BYTES = 2_000_000_000  # Of a gzip file or a workbook.
MAX_PACKING_RATIO = 200  # Prose packs about 4 to 1, and one repeated byte 1,000 to 1.
FREELY_UNPACKED_BYTES = 64_000_000  # Up to here the ratio does not matter.
