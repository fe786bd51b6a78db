"""Each module here is a group of the benchmark: it defines `ROWS`, a list of `Row`.

Put rows that use the same programs next to each other, since they then share the running servers.
"""
