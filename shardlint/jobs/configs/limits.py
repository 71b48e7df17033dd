"""How much of a project's configs is read and run."""

VALUES = 50_000  # of one file, with its aliases and includes written out
DEPTH = 40  # of tables, includes and defaults lists inside each other
CANDIDATES = 400  # files that are looked at for one program, nearest first
WANTS = 8  # places in one run at which the user chooses a file
TRIALS = 3  # configs that may turn out to be another program's, before one fits
JOBS = 24  # for one program, with configs that no launch names
CHEAP_STEPS = 30_000  # if a program's jobs take no more in all, like configs get one each
