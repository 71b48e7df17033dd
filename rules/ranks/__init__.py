"""SHL6xx: what goes wrong when ranks do different things."""
