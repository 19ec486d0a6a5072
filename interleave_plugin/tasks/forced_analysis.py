"""The forced decoding and labelling behind `interleave accuracy`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from interleave_plugin.analysis.accuracy import metrics
from interleave_plugin.analysis.accuracy.result import AccuracyResult, TagReplacement
from interleave_plugin.corpus.paths import get_words_path
from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.data.multitask_dataset import LabelledDataset
from interleave_plugin.decoding.hypotheses import Hypothesis
from interleave_plugin.decoding.inputs import DecodingInput
from interleave_plugin.decoding.options import SearchOptions
from interleave_plugin.errors import InputError
from interleave_plugin.inference.loading import Checkpoints, load_models
from interleave_plugin.io.lines import PathLike
from interleave_plugin.names import TRANSLATION
from interleave_plugin.tasks.multitask import MultitaskTask
from interleave_plugin.vocabulary.tagged_tokens import read_tagged_tokens
from interleave_plugin.vocabulary.tags import TaggedTokens

_MAX_TAG_REPLACEMENTS = 10


def measure_accuracy(
    folder: PathLike,
    checkpoint: Checkpoints,
    split: str = "test",
    beam: int = 5,
    tag_pattern: str | None = None,
    post_process: str | None = None,
    compute_dtype: str = "auto",
    cpu: bool = False,
) -> dict[str, Any]:
    """Return what `interleave accuracy --json` prints for the data-bin `folder`.

    The other arguments are that command's options.
    """
    dictionaries = TaskDictionaries(os.fspath(folder), tag_pattern, post_process)
    dictionaries.load_from_directory(None, None)
    if dictionaries.is_empty:
        raise InputError(f"{folder}: not a data-bin; it has no dictionaries")
    task, models = load_models(checkpoint, dictionaries, compute_dtype, cpu)
    evaluator = _Evaluator(task, models, split, beam)
    label_sets = [
        name for name in task.label_sets if LabelledDataset.exists(os.fspath(folder), split, name)
    ]
    has_translations = TRANSLATION in task.tasks and task.has_split(split)
    if has_translations and dictionaries.target.vocabulary.tags:
        evaluator.measure_forced_decoding()
    elif not label_sets:
        if not has_translations:
            raise InputError(f"{folder}: has no split named {split} for this model's tasks")
        hint = "; name them with --tag-pattern" if dictionaries.is_untagged else ""
        raise InputError(f"nothing to measure: the model has no target tags and no labels{hint}")
    elif has_translations:
        evaluator.result.sentences = len(task.task_dataset(split, TRANSLATION))
    for name in label_sets:
        evaluator.measure_labelling(name)
    return evaluator.result.to_json()


@dataclass
class _Evaluator:
    """Decodes `split`, and adds each measurement to `result`."""

    task: MultitaskTask
    models: list[Any]
    split: str
    beam: int
    result: AccuracyResult = field(default_factory=AccuracyResult)

    def measure_forced_decoding(self) -> None:
        vocabulary, result = self.task.tgt_dict.vocabulary, self.result
        inputs = self._load_inputs(TRANSLATION)
        if any(item.reference is None for item in inputs):
            raise InputError(f"the split {self.split} has no references to force")
        # What the data-bin holds, in which unseen tags have backed off.
        encoded = [self._decode_words(item.reference) for item in inputs]  # type: ignore[arg-type]
        references, word_counts = self._load_references(encoded)
        result.sentences = len(references)
        self._count_tag_replacements(references, encoded)
        self._measure_forms("tags", inputs, references, word_counts)
        if vocabulary.scheme.is_control:
            return
        if vocabulary.has_pos:
            if len({tag.pos for tag in vocabulary.tags.values()}) == len(vocabulary.tags):
                result.forced["force_pos"] = result.forced["force_tags"]
            else:
                self._measure_forms("pos", inputs, references, word_counts)
        expected = [sentence.tags or () for sentence in references]
        outputs = self._search(inputs, TRANSLATION, "words")
        predicted = [self._decode_words(each.tokens.tolist()).tags or () for each in outputs]
        counts = metrics.compute_tag_accuracy(expected, predicted)
        result.forced["force_words"] = counts if vocabulary.has_pos else {"tag": counts["tag"]}
        result.confusions = metrics.count_confusions(expected, predicted)

    def measure_labelling(self, name: str) -> None:
        dictionaries = self.task.dictionaries
        labels = dictionaries.labels[name].vocabulary.tags
        outputs = self._search(self._load_inputs(name), name, "none")
        references = read_tagged_tokens(get_words_path(dictionaries.directory, self.split, name))
        self.result.labels[name] = metrics.compute_label_scores(
            [sentence.tags or () for sentence in references],
            [[labels[token] for token in each.tokens[:-1].tolist()] for each in outputs],
            entities=name == "ner",
        )

    def _measure_forms(
        self,
        force: str,
        inputs: list[DecodingInput],
        references: list[TaggedTokens],
        word_counts: Mapping[str, int],
    ) -> None:
        outputs = self._search(inputs, TRANSLATION, force)
        predicted = [self._decode_words(each.tokens.tolist()).forms for each in outputs]
        if not self.task.tgt_dict.vocabulary.lossless:
            # `<unk>` in the output must not match `<unk>` in the reference.
            predicted = [["" if "<unk>" in form else form for form in each] for each in predicted]
        expected = [sentence.forms for sentence in references]
        key = f"force_{force}"
        self.result.forced[key] = metrics.compute_form_accuracy(expected, predicted, word_counts)
        numbered = list(enumerate(outputs, 1))
        self.result.limits[key] = {
            "length_limit": [number for number, each in numbered if each.at_length_limit],
            "word_limit": [number for number, each in numbered if each.at_word_limit],
        }

    def _count_tag_replacements(
        self, references: list[TaggedTokens], encoded: list[TaggedTokens]
    ) -> None:
        counts = Counter(
            (reference_tag.label, forced_tag.label)
            for reference, forced in zip(references, encoded)
            for reference_tag, forced_tag in zip(reference.tags or (), forced.tags or ())
            if reference_tag != forced_tag
        )
        self.result.unseen_tags = sum(counts.values())
        self.result.tag_replacements = [
            TagReplacement(*labels, count)
            for labels, count in counts.most_common(_MAX_TAG_REPLACEMENTS)
        ]

    def _load_inputs(self, name: str) -> list[DecodingInput]:
        dataset = self.task.task_dataset(self.split, name)
        indices = dataset.ordered_indices()
        self.task.filter_indices_by_size(indices, dataset, self.task.max_positions())
        return [
            DecodingInput(
                dataset.src[index].numpy(),
                reference=None if dataset.tgt is None else dataset.tgt[index].numpy(),
                word_indices=None if name == TRANSLATION else dataset.word_indices[index].numpy(),
            )
            for index in range(len(dataset))
        ]

    def _search(self, inputs: Sequence[DecodingInput], name: str, force: str) -> list[Hypothesis]:
        options = SearchOptions(force, beam=self.beam)
        generator = self.task.create_generator(self.models, options, name)
        return [best for (best,) in generator.search(inputs)]

    def _decode_words(self, tokens: Iterable[int]) -> TaggedTokens:
        vocabulary = self.task.tgt_dict.vocabulary
        words = vocabulary.decode_words(tokens)
        return TaggedTokens([form for _, form in words], [vocabulary.tags[tag] for tag, _ in words])

    def _load_references(
        self, encoded: list[TaggedTokens]
    ) -> tuple[list[TaggedTokens], Mapping[str, int]]:
        """Return the annotated references, and each form's frequency in the training target.

        For a data-bin from another tool, the references are `encoded`.
        """
        dictionaries = self.task.dictionaries
        words_path = get_words_path(dictionaries.directory, self.split, "target")
        if dictionaries.manifest is not None and words_path.exists():
            return list(read_tagged_tokens(words_path)), dictionaries.manifest.target_word_counts
        targets = self.task.task_dataset("train", TRANSLATION, combine=True).tgt
        sentences = (self._decode_words(targets[index].tolist()) for index in range(len(targets)))
        return encoded, Counter(form for sentence in sentences for form in sentence.forms)
