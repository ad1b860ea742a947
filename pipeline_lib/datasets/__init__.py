"""One reader per layout, all giving the same takes, views, steps and poses."""
