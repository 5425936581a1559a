"""From xarray and pint to bare floats and back: units, times, sites, targets and results."""
