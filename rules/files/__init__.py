"""Files and folders that the ranks of a job share."""
