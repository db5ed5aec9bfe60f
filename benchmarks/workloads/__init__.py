"""Each workload takes a `Bench` and returns its figures for one round."""
