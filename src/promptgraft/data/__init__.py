"""From files to examples: readers, columns, splits, the catalog and the audit of rows."""
