"""An Ego-Exo4D download, v1 or v2, whole or in part. docs/egoexo4d.md lists the traps handled here."""
