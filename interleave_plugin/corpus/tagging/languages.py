"""Match BCP 47 language codes, such as pt-BR or zh_TW, to the codes of a tagger's models."""

from __future__ import annotations

from interleave_plugin.errors import InputError

_TRADITIONAL_CHINESE_REGIONS = {"tw", "hk", "mo"}
_MACROLANGUAGE_DEFAULTS = {"no": "nb"}


def get_primary_language(code: str) -> str:
    """Return the language of `code` without script or region: `pt` for `pt-BR`."""
    language = _split_subtags(code)[0]
    return _MACROLANGUAGE_DEFAULTS.get(language, language)


def validate_model_language(model: object, model_lang: str, lang: str) -> None:
    """Raise `InputError` unless `model`, which is for `model_lang`, can tag text in `lang`."""
    if get_primary_language(model_lang) != get_primary_language(lang):
        raise InputError(f"{model}: this model is for {model_lang!r}, not {lang!r}")


def list_lookup_codes(code: str) -> list[str]:
    """Return the lower-case codes to look up for `code`, most specific first.

    Traditional Chinese never falls back to `zh`, which stanza resolves to simplified Chinese.
    """
    subtags = _split_subtags(code)
    if subtags[0] == "zh":
        is_traditional = "hant" in subtags or (
            "hans" not in subtags and not _TRADITIONAL_CHINESE_REGIONS.isdisjoint(subtags)
        )
        return ["zh-hant"] if is_traditional else ["zh-hans", "zh"]
    prefixes = ["-".join(subtags[:length]) for length in range(len(subtags), 0, -1)]
    return list(dict.fromkeys([code.lower(), *prefixes, get_primary_language(code)]))


def _split_subtags(code: str) -> list[str]:
    return code.lower().replace("_", "-").split("-")
