"""What shapes a run: options, settings files, trust, and the policy that comes of them."""
