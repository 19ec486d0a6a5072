"""Small corpora for the tests of `prepare`, and a reader of the data-bin that it writes."""

import os
from pathlib import Path

from interleave_plugin.cli.main import main
from interleave_plugin.corpus import paths
from interleave_plugin.vocabulary.manifest import Manifest
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary
from interleave_plugin.vocabulary.special_symbols import UNK
from interleave_plugin.vocabulary.tagged_tokens import read_tagged_tokens

LANGUAGES = ("-s", "en", "-t", "de")


def get_corpus_flags(source, target=None):
    """Flags that use these files for training and for validation."""
    pair = (source, target or source)
    return (*LANGUAGES, "--train", *pair, "--valid", *pair)


def format_row(identifier, form, upos="X", features="_", misc="_", lemma="_"):
    return f"{identifier}\t{form}\t{lemma}\t{upos}\t_\t{features}\t_\t_\t_\t{misc}\n"


def format_treebank(*sentences):
    """CoNLL-U for sentences whose words are `form`, `form/POS` or `form/POS/features`."""
    return "".join(
        "# sentence\n"
        + "".join(format_row(i, *word.split("/")) for i, word in enumerate(sentence.split(), 1))
        + "\n"
        for sentence in sentences
    )


def write_file(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read_indexed_dataset(prefix):
    from fairseq.data.indexed_dataset import MMapIndexedDataset

    dataset = MMapIndexedDataset(str(prefix))
    return [dataset[index].tolist() for index in range(len(dataset))]


class PrepareCommand:
    """Runs `prepare` in process, with a new `--destdir` in the working directory each time."""

    def __init__(self, capsys):
        self.capsys, self.run_count = capsys, 0

    def __call__(self, *arguments):
        self.run_count += 1
        directory = f"bin{self.run_count}"
        return DataBin(directory, self._run(directory, arguments, expected_status=0).out)

    def get_error_message(self, *arguments):
        """The last line of a failed run, which must leave no file behind."""
        names = sorted(os.listdir())
        captured = self._run("refused", arguments, expected_status=1)
        assert (captured.out, sorted(os.listdir())) == ("", names)
        assert "Traceback" not in captured.err
        return captured.err.splitlines()[-1]

    def _run(self, directory, arguments, expected_status):
        status = main(["prepare", "--destdir", directory, *map(str, arguments)])
        captured = self.capsys.readouterr()
        assert status == expected_status, captured.err
        return captured


class DataBin:
    def __init__(self, directory, summary=""):
        self.directory, self.summary = Path(directory), summary
        self.manifest = Manifest.from_directory(directory)

    def read_tokens(self, split, side):
        pair = (self.manifest.source_lang, self.manifest.target_lang)
        lang = pair[side == "target"]
        sentences = read_indexed_dataset(
            paths.get_parallel_prefix(self.directory, split, pair, lang)
        )
        assert not any(UNK in tokens for tokens in sentences)
        return sentences

    def get_vocabulary(self, side):
        return Vocabulary.from_manifest(self.manifest, self.manifest.tag_sets[side == "target"])

    def read_texts(self, split="train", side="target"):
        return list(map(self.get_vocabulary(side).decode_text, self.read_tokens(split, side)))

    def read_words(self, split="train", side="target"):
        """For each sentence, its words as (tag, form)."""
        vocabulary = self.get_vocabulary(side)
        return [
            [(vocabulary.symbols[tag], form) for tag, form in vocabulary.decode_words(tokens)]
            for tokens in self.read_tokens(split, side)
        ]

    def read_labelled(self, split, name):
        """For each sentence of a labelled corpus, its words as (label, form)."""
        labels, vocabulary = self.manifest.get_label_symbols(name), self.get_vocabulary("source")
        stored = map(read_indexed_dataset, paths.get_labelled_prefixes(self.directory, split, name))
        return [
            [
                (
                    labels[label],
                    vocabulary.decode_text(p for p, n in zip(pieces, word_indices) if n == word),
                )
                for word, label in enumerate(sentence_labels[:-1])
            ]
            for pieces, word_indices, sentence_labels in zip(*stored)
        ]

    def read_reference_tags(self, split, side="target"):
        sentences = read_tagged_tokens(paths.get_words_path(self.directory, split, side))
        return [[tag.symbol for tag in sentence.tags] for sentence in sentences]

    def get_summary_row(self, split, side):
        """Sentences, pieces, tags, growth, backed off, dropped."""
        rows = [line.split(maxsplit=7) for line in self.summary.splitlines()]
        [cells] = [cells[2:] for cells in rows if cells[:2] == [split, side]]
        return cells

    def read_files(self):
        """The contents by path, without the words files, whose gzip headers hold a timestamp."""
        files = [path for path in self.directory.rglob("*.*") if path.suffix != ".gz"]
        return {str(path.relative_to(self.directory)): path.read_bytes() for path in files}
