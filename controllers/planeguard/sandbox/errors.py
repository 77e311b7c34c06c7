"""The failure of a sandbox."""


class SandboxError(Exception):
    """A program could not be fetched, or a process did not do what was asked of it."""
