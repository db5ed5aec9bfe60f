"""Reading a stored run, for `status`, `diff` and `report`. Nothing here changes it."""
