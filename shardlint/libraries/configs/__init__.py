"""What a user gives a program: its command line and its config files.

Both become trees (`jobs/configs/trees.py`), which are merged as the library would merge them and
then turned into values that remember where they are written. What a job's own command or config
gives is fixed. In a job that has neither, each value is an option: a size that users run with, and
of which a test goes both ways.

`arguments`, `contents`, `loading`, `options`, `paths`, `signatures` and `choices` are the common
parts. Each other file has the rows of one library.
"""
