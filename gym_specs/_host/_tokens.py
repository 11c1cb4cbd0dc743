"""Encodes strings as the tokens of a pretrained model. It needs only the package ``tokenizers``."""

from __future__ import annotations

from functools import lru_cache
from reprlib import repr as brief
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenizers import Tokenizer


@lru_cache(maxsize=4)
def _parsed(description: str) -> Tokenizer:
    try:
        from tokenizers import Tokenizer
    except ImportError as error:
        raise ImportError(
            "A pretrained sentence model needs its tokenizer. Run 'pip install tokenizers'."
        ) from error
    tokenizer = Tokenizer.from_str(description)
    # transformers holds the package below 1.0, and an agent on its own gets a newer one.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


class TokenIds:
    """The id of each token is its number plus 1, and 0 pads.

    :param tokenizer: the JSON text of a tokenizer that neither cuts nor pads.
    """

    def __init__(self, tokenizer: str, length: int) -> None:
        self._tokenizer, self.length = _parsed(tokenizer), length
        self.highest = self._tokenizer.get_vocab_size()

    def __call__(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"Expected a string, got {brief(text)}.")
        tokens = self._tokens(text)
        if len(tokens) > self.length:
            raise ValueError(
                f"{brief(text)} has {len(tokens)} tokens, and the model takes {self.length}. "
                "Nothing is cut off, so shorten it, or if the model allows more, pass a larger "
                "text_length."
            )
        return [token + 1 for token in tokens] + [0] * (self.length - len(tokens))

    def fits(self, text: str) -> bool:
        """Whether a string has no more tokens than there is room for."""
        return len(self._tokens(text)) <= self.length

    def text(self, ids: list[int]) -> str:
        """A string that has these ids."""
        return self._tokenizer.decode([n - 1 for n in ids if n])

    def _tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text.strip()).ids  # sentence-transformers strips too.
