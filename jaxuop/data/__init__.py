"""Tables in, input signals and units."""
