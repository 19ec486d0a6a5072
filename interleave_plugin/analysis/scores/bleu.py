"""BLEU with the tokenizer that the target language needs.

`score`, `report`, studies, `fairseq-generate` and `--eval-bleu` all call `build_bleu`.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from interleave_plugin.errors import InputError

if TYPE_CHECKING:
    from sacrebleu.metrics import BLEU

# A copy of `BLEU.TOKENIZERS`, so that `--help` need not import sacrebleu.
TOKENIZERS = (
    *("13a", "intl", "char", "none", "zh", "ja-mecab", "ko-mecab"),
    *("spm", "flores101", "flores200", "spBLEU-1K"),
)
_DEFAULT_TOKENIZER = "13a"
_TOKENIZER_BY_LANGUAGE = {
    **dict.fromkeys(("zh", "zho", "cmn"), "zh"),
    **dict.fromkeys(("ja", "jpn"), "ja-mecab"),
    **dict.fromkeys(("ko", "kor"), "ko-mecab"),
}
# The keys are prefixes of Unicode character names.
_TOKENIZER_BY_SCRIPT = {
    ("CJK",): "zh",
    ("HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA"): "ja-mecab",
    ("HANGUL",): "ko-mecab",
    (
        *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "JAVANESE", "BALINESE", "BUGINESE"),
        *("YI ", "TAI LE", "TAI THAM", "TAI VIET", "NEW TAI LUE"),
    ): "char",
}
# One Han character stands for about three Latin letters, so a quarter of the letters is half of
# the text.
_MIN_SCRIPT_SHARE = 0.25
_PACKAGE_BY_TOKENIZER = {"ja-mecab": "sacrebleu[ja]", "ko-mecab": "sacrebleu[ko]"}


def select_tokenizer(language: str | None, references: Iterable[str]) -> str:
    """Return the name of the sacrebleu tokenizer for a target language.

    Args:
        language: A code such as `de`, `zh-hant` or `jpn_Jpan`, or None if it is unknown.
        references: Reference sentences. Their script decides unless `language` is Chinese,
            Japanese or Korean, since a data-bin's code may be any name, such as `tgt`.
    """
    primary_subtag = re.split("[-_]", (language or "").lower())[0]
    return _TOKENIZER_BY_LANGUAGE.get(primary_subtag) or _select_by_script(references)


def build_bleu(
    language: str | None,
    references: Iterable[str] = (),
    tokenize: str | None = None,
    lowercase: bool = False,
) -> BLEU:
    """Return sacrebleu's BLEU for a target language.

    Args:
        language: See `select_tokenizer`.
        references: See `select_tokenizer`. Pass the whole test set, not a batch.
        tokenize: One of `TOKENIZERS`, to override the selection.
        lowercase: Whether to ignore case.

    Raises:
        InputError: The tokenizer needs a package or a model file that is missing.
    """
    from sacrebleu.metrics import BLEU

    tokenizer = tokenize or select_tokenizer(language, references)
    if tokenizer not in BLEU.TOKENIZERS:
        raise InputError(f"the installed sacrebleu has no tokenizer {tokenizer}; upgrade it")
    try:
        return BLEU(lowercase=lowercase, tokenize=tokenizer, force=True)
    # sacrebleu exits when it cannot download a sentencepiece model over TLS.
    except (RuntimeError, OSError, SystemExit) as error:
        if package := _PACKAGE_BY_TOKENIZER.get(tokenizer):
            raise InputError(
                f"BLEU in this language needs the tokenizer {tokenizer}: pip install '{package}'"
            ) from None
        raise InputError(
            f"cannot load the model of BLEU's tokenizer {tokenizer}: {error}"
        ) from None


def _select_by_script(references: Iterable[str]) -> str:
    character_counts: Counter[str] = Counter()
    for reference in references:
        character_counts.update(reference)
    letter_counts: Counter[str] = Counter()
    for character, count in character_counts.items():
        if character.isalpha():
            letter_counts[_get_script_tokenizer(character)] += count
    default_count = letter_counts.pop(_DEFAULT_TOKENIZER, 0)
    special_count = sum(letter_counts.values())
    if special_count <= _MIN_SCRIPT_SHARE * (special_count + default_count):
        return _DEFAULT_TOKENIZER
    # Japanese and Korean text may have more Han characters than kana or hangul.
    for tokenizer in "ja-mecab", "ko-mecab":
        if letter_counts[tokenizer] > _MIN_SCRIPT_SHARE * special_count:
            return tokenizer
    return letter_counts.most_common(1)[0][0]


def _get_script_tokenizer(letter: str) -> str:
    name = unicodedata.name(letter, "")
    matches = (value for key, value in _TOKENIZER_BY_SCRIPT.items() if name.startswith(key))
    return next(matches, _DEFAULT_TOKENIZER)
