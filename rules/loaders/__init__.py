"""SHL7xx: loaders, their samplers and their data sets."""
