"""Steps as people keep them: in tables, and in the files of ELAN, BORIS and Label Studio."""
