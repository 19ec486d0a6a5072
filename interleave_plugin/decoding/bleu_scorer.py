"""The BLEU that `fairseq-generate` prints."""

from dataclasses import dataclass, field
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.scoring import BaseScorer, register_scorer

from interleave_plugin.analysis.scores.bleu import build_bleu

SCORER = "interleave_sacrebleu"


@dataclass
class PlainTextBleuConfig(FairseqDataclass):
    bleu_language: Optional[str] = field(
        default=None, metadata={"help": "the target language, which selects BLEU's tokenizer"}
    )


@register_scorer(SCORER, dataclass=PlainTextBleuConfig)
class PlainTextBleu(BaseScorer):
    """Corpus BLEU of the detokenised `D-` lines against the `T-` lines, as `score` computes it."""

    def __init__(self, cfg: PlainTextBleuConfig):
        super().__init__(cfg)
        # Report a missing tokenizer package before decoding, if the language code implies one.
        build_bleu(cfg.bleu_language)

    def score(self) -> float:
        return self._compute_bleu().score

    def result_string(self) -> str:
        return self._compute_bleu().format()

    def _compute_bleu(self) -> Any:
        return build_bleu(self.cfg.bleu_language, self.ref).corpus_score(self.pred, [self.ref])
