"""How the shim sees into a process: probes in its code, and wrappers around its libraries."""
