"""What the read-only commands find out, and how it looks. Loaded only when one of them runs."""
