"""Pretrained models behind one interface, a module for each library."""
