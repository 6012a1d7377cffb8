"""Records to raw rows: which column plays which role, and what each cell means in it."""
