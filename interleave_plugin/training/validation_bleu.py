"""`--eval-bleu`: BLEU of plain text, with the tokenizer that the target language needs."""

from __future__ import annotations

import json
import logging
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any

from fairseq import utils
from fairseq.data import encoders
from sacrebleu.metrics import BLEUScore
from torch import Tensor

from interleave_plugin.analysis.scores.bleu import build_bleu
from interleave_plugin.data.dictionaries import SideDictionary, Symbols
from interleave_plugin.errors import InputError

logger = logging.getLogger(__name__)


class ValidationBleu:
    """Scores the batches of a validation.

    Args:
        cfg: The task's config, with the `eval_bleu_*` flags.
        dictionary: The target dictionary.
        references: The target tokens of all validation sentences, which select the tokenizer.
    """

    def __init__(self, cfg: Any, dictionary: SideDictionary, references: Iterable[Tensor]) -> None:
        self._cfg, self._dictionary = cfg, dictionary
        self.generation_args = Namespace(**_parse_json("--eval-bleu-args", cfg.eval_bleu_args))
        self._detokenizer = _build_detokenizer(cfg)
        texts = (self._decode(tokens, is_reference=True) for tokens in references)
        tokenizer = "none" if cfg.eval_tokenized_bleu else None
        self._metric = build_bleu(cfg.target_lang, texts, tokenizer)

    def score_batch(self, hypotheses: Sequence[Tensor], targets: Sequence[Tensor]) -> BLEUScore:
        """Return the BLEU statistics of token sequences. `targets` may be padded."""
        outputs = [self._decode(tokens, is_reference=False) for tokens in hypotheses]
        references = [self._decode(tokens, is_reference=True) for tokens in targets]
        if self._cfg.eval_bleu_print_samples and outputs:
            logger.info("example hypothesis: %s", outputs[0])
            logger.info("example reference: %s", references[0])
        return self._metric.corpus_score(outputs or [""], [references or [""]])

    def _decode(self, tokens: Tensor, is_reference: bool) -> str:
        # fairseq's spellings of `<unk>`: each is one token for BLEU, and they never match.
        unk_string = "UNKNOWNTOKENINREF" if is_reference else "UNKNOWNTOKENINHYP"
        tokens = utils.strip_pad(tokens.cpu(), self._dictionary.pad())
        line = self._dictionary.string(
            tokens, self._cfg.eval_bleu_remove_bpe, unk_string=unk_string
        )
        text = line.text if isinstance(line, Symbols) else line
        return self._detokenizer.decode(text) if self._detokenizer else text


def _build_detokenizer(cfg: Any) -> Any:
    options = _parse_json("--eval-bleu-detok-args", cfg.eval_bleu_detok_args)
    try:
        return encoders.build_tokenizer(Namespace(tokenizer=cfg.eval_bleu_detok, **options))
    except ImportError as error:
        raise InputError(f"--eval-bleu-detok {cfg.eval_bleu_detok}: {error}") from None
    except KeyError:
        choices = ", ".join(sorted(encoders.TOKENIZER_REGISTRY))
        raise InputError(
            f"--eval-bleu-detok {cfg.eval_bleu_detok}: choose from {choices}"
        ) from None


def _parse_json(flag: str, text: str) -> dict[str, Any]:
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict):
        raise InputError(f"{flag} {text}: expected a JSON object, with double quotes")
    return options
