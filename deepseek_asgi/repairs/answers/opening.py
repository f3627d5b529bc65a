"""`Opening`: the start of an answer's text, held back while it is blank or was sent already."""

MAX_HELD_LENGTH = 4096


class Opening:
    """Holds back leading blanks, since the answer may have to be asked for again.

    `sent` is the text that an earlier attempt has sent in the same stream. If this one begins with
    that text again, it is not sent twice.
    """

    def __init__(self, sent: str) -> None:
        # Whether the answer has more than blanks.
        self.has_text = False
        # Whether all text now passes as it comes.
        self.is_over = False
        self._sent = sent.strip()
        self._ends_in_a_blank = sent[-1:].isspace()
        self._separator = "" if sent.endswith("\n") else "\n\n"
        self._held = ""

    def feed(self, piece: str) -> str:
        """Take the next piece, and return what can be passed on now."""
        if self.is_over:
            return piece
        text = self._held + piece
        words = text.lstrip()
        self.has_text = bool(words)
        if len(text) <= MAX_HELD_LENGTH and self._sent.startswith(words.rstrip()):
            self._held = text
            return ""
        self._held = ""
        self.is_over = self.has_text
        if not (words and self._sent):
            return text
        if self._is_repeated_in(words):
            rest = words.removeprefix(self._sent)
            return rest.lstrip() if self._ends_in_a_blank else rest
        return self._separator + words

    def take_blanks(self) -> str:
        """Stop holding any blanks, and return them."""
        if self.has_text:
            return ""
        blanks = self._held
        self._held = ""
        return blanks

    def _is_repeated_in(self, words: str) -> bool:
        length = len(self._sent)
        ends_within_a_word = words[length - 1 : length + 1].isalnum()
        return length < MAX_HELD_LENGTH and words.startswith(self._sent) and not ends_within_a_word
