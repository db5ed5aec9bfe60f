"""The live view of a run: `scene` reads it, `panes` and `layout` draw it, and `view` makes it answer to keys."""
