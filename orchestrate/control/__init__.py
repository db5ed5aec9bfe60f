"""Acting on a stored run from outside it: steering, `apply`, `undo`, `clean` and `doctor`."""
