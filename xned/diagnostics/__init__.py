"""How dependent the data are, how far, and what the sample is worth."""
