"""What passes between the host and the watched processes: the plan out, and records back."""
