"""A text's lines, one at a time."""

from collections.abc import Iterator


def lines_of(text: str) -> Iterator[str]:
    """Each with its LF, CRLF or CR.

    `io.StringIO` would copy the text at four bytes a character, a regular expression is many times
    slower, and `str.splitlines` also splits at U+2028, which a cell may hold.
    """
    start = after_feed = 0
    while start < len(text):
        if after_feed <= start:
            after_feed = text.find("\n", start) + 1 or len(text)
        after_return = text.find("\r", start, after_feed) + 1
        end = (
            after_return if after_return and not text.startswith("\n", after_return) else after_feed
        )
        yield text[start:end]
        start = end
