"""Makes text from users and from the cluster safe to show on a terminal."""


def printable(text: object) -> str:
    """The text on one line, with control and invisible characters spelt out as escapes."""
    return "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode("ascii")
        for char in str(text)
    )
