"""What a run found, merged across stages."""
