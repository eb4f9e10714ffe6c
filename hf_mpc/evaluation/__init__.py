"""Compare systems with each other and with baselines, with intervals, a verdict and a report."""
