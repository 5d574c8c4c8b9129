"""The marks of a language model: a name for each token."""

import re
from collections import Counter
from typing import Any

# How a tokenizer with byte fallback spells the tokens that it uses for unknown characters.
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


def token_names(tokenizer: Any, count: int) -> list[str]:
    """Each token's text; where that is not unique, as for part of a character, `<token 123>`.

    A fallback byte leaves its text to an ordinary token that has the same.
    """
    # Some tokenizers drop the space at the start of a text, so each token follows another.
    lead = tokenizer.encode("a", add_special_tokens=False)
    known = list(range(min(count, len(tokenizer))))
    skipped, *texts = (
        tokenizer.decode(lead + more, clean_up_tokenization_spaces=False)
        for more in [[], *([token] for token in known)]
    )
    texts = [text[len(skipped) :] for text in texts]
    is_byte = [bool(_BYTE.fullmatch(each or "")) for each in tokenizer.convert_ids_to_tokens(known)]
    ordinary = {text for text, byte in zip(texts, is_byte, strict=True) if not byte}
    texts = ["" if is_byte[at] and text in ordinary else text for at, text in enumerate(texts)]
    texts += [""] * (count - len(known))
    uses = Counter(texts)
    return [text if text and uses[text] == 1 else f"<token {at}>" for at, text in enumerate(texts)]
