"""SHL4xx: batches and other sizes that do not divide over the devices."""
