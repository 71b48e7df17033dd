"""What there is to run: programs, the roots of a library, and the topologies to run them on."""
