"""The names, kinds and write plans that every other layer shares. No I/O."""
