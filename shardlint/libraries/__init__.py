"""What libraries do, as rows of `analysis.table`: a file for each, or a folder for a large one.

`names` has the plain tables, which the runtime shim shares, and imports nothing.
"""
