"""The weight sums that the tail bounds need, and the searches that tune those bounds."""
