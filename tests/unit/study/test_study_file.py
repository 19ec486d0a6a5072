"""Reading, checking and planning a study, through `--dry-run`."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import grammar
import pytest
import yaml
from support.paths import REPOSITORY
from support.study_files import (
    FLAGS,
    get_commands,
    get_option_value,
    get_pair_names,
    make_corpus,
    write_study,
)

from interleave_plugin.cli.main import main
from interleave_plugin.corpus.formats.readers import read_sentences
from interleave_plugin.corpus.parallel import read_parallel
from interleave_plugin.study.sampling import filter_usable_pairs, sample_pairs, write_pairs
from interleave_plugin.vocabulary.tagger_record import TaggerRecord

EXAMPLES = REPOSITORY / "examples" / "studies"


def test_flags_merge_from_study_to_group_to_system(tmp_path, dry_run):
    groups = {"rnn": {"arch": "interleave_rnn", "seeds": [7], "train": {"lr": 0.5, "dropout": 0.2}}}
    systems = {"a": {"train": {"dropout": 0.4, "clip-norm": None, "--adam_betas": [0.9, 0.98]}}}
    flags = {**FLAGS, "clip-norm": 1, "fp16": False, "cpu": True}
    commands = dry_run(write_study(tmp_path, train=flags, groups=groups, systems=systems))
    [arguments] = get_commands(commands, "train")
    expected = {"arch": "interleave_rnn", "seed": "7", "lr": "0.5", "dropout": "0.4"}
    expected.update({"adam-betas": "0.9,0.98", "num-workers": "0", "clip-norm": None, "fp16": None})
    assert arguments[0] == "fairseq-train"
    assert {flag: get_option_value(f"--{flag}", arguments) for flag in expected} == expected
    assert "--cpu" in arguments and "--cpu" in get_commands(commands, "translate")[0]
    assert not (tmp_path / "study.study").exists()


def test_systems_seeds_and_directions_share_their_work(tmp_path, dry_run):
    reversed_corpus = {split: pair[::-1] for split, pair in make_corpus("").items()}
    systems = {
        "pos": {"target_tags": "pos"},
        "factored": {"target_tags": "pos", "tag_decoder": "factored"},
        "wide": {"target_tags": "pos", "beam": 12},
        "both": {"source_tags": "msd", "target_tags": "msd"},
    }
    corpora = {"en-de": make_corpus(""), "de-en": reversed_corpus}
    study = write_study(tmp_path, corpora=corpora, sizes=[20], seeds=[1, 2], systems=systems)
    steps = Counter(dry_run(study).values())
    expected = {"sample": 1, "annotate": 6, "prepare": 8, "train": 12, "translate": 16}
    assert {step: steps[step] for step in expected} == expected


REPORTING = {"score", "report"}
DECODING = {"translate", "accuracy", *REPORTING}


@pytest.mark.parametrize(
    ("change", "steps"),
    [
        ({"train": dict(reversed(FLAGS.items()))}, set()),
        ({"beam": 5, "slurm": {"time": 60}}, set()),
        ({"title": "Another"}, {"report"}),
        ({"score": {"lowercase": True}}, REPORTING),
        ({"lenpen": 1.2}, {"translate", *REPORTING}),
        ({"average": 2}, {"average", *DECODING}),
        ({"train": {**FLAGS, "lr": 0.02}}, {"train", *DECODING}),
        ({"corpora": {"en-de": make_corpus(test=get_pair_names("valid"))}}, {"prepare", *DECODING}),
        ({"sample_seed": 2}, {"sample", "prepare", "train", *DECODING}),
    ],
)
def test_a_change_invalidates_only_its_dependents(tmp_path, dry_run, change, steps):
    before = dry_run(write_study(tmp_path, sizes=[20]))
    after = dry_run(write_study(tmp_path, sizes=[20], **change))
    assert {step for command, step in after.items() if command not in before} == steps


def test_a_corpus_is_identified_by_content_not_path(tmp_path, dry_run):
    study = write_study(tmp_path / "a")
    before = get_commands(dry_run(study), "train")
    moved = shutil.copytree(study.parent, tmp_path / "b")
    assert get_commands(dry_run(study, "--data", moved), "train") == before
    edited = moved / "train.de.conllu"
    edited.write_text(edited.read_text("utf-8").replace("NOUN", "PROPN", 1), "utf-8")
    assert get_commands(dry_run(study, "--data", moved), "train") != before


def test_the_script_keeps_text_as_text(tmp_path, capsys):
    title = '-it\'s $(touch made) `touch made`; "quoted"'
    study = write_study(tmp_path / "a $HOME; b", title=title)
    assert main(["run", str(study), "--dry-run"]) == 0
    mocks = 'interleave() { printf "%s\\n" "$@" >&2; }\nfairseq-train() { :; }\n'
    shell = ["bash", "-c", mocks + capsys.readouterr().out]
    arguments = subprocess.run(
        shell, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stderr
    assert f"--title={title}: en-de/all, test" in arguments.splitlines()
    assert str(study.with_name("train.en.conllu")) in arguments.splitlines()
    assert not list(tmp_path.rglob("made"))


def test_yaml_keeps_no_and_exponents_as_written_and_merges(tmp_path, dry_run):
    study = write_study(tmp_path, corpora={"en-no": make_corpus("")}, systems=None)
    with study.open("a") as file:
        file.write("tagger: {models: {no: fast}}\nsystems:\n  a: &a {target_tags: pos, beam: 3}\n")
        file.write("  b: {<<: *a, beam: 4, train: {lr: 5e-4}}\n")
    commands = dry_run(study)
    assert get_option_value("--model", get_commands(commands, "annotate")[0]) == "fast"
    assert [
        get_option_value("--lr", arguments) for arguments in get_commands(commands, "train")
    ] == ["0.01", "5e-4"]
    assert [
        get_option_value("--beam", arguments) for arguments in get_commands(commands, "accuracy")
    ] == ["3", "4"]


def make_single_system(**settings):
    return {"systems": {"a": settings}}


def override_flags(**changes):
    return {"train": {**FLAGS, **{name.replace("_", "-"): v for name, v in changes.items()}}}


@pytest.mark.parametrize(
    ("change", "key", "message"),
    [
        ({"seed": [1]}, "seed", "unknown key; did you mean seeds?"),
        (make_single_system(target_tag="pos"), "target_tag", "did you mean target_tags?"),
        (make_single_system(target_tags="mds"), "target_tags", "choose from none, dummy, pos, msd"),
        (make_single_system(arch="interleave_rn"), "arch", "did you mean interleave_rnn?"),
        (make_single_system(schedule="adopted"), "schedule", "did you mean adapted?"),
        (make_single_system(tag_decoder="factored"), "tag_decoder", "needs target_tags"),
        (make_single_system(sharing="encoder"), "sharing", "needs aux"),
        (make_single_system(aux=["ner"]), "en-de", "add it under aux"),
        ({"systems": {"../a": None}}, "../a", "a name has"),
        ({"groups": {"g": {"systems": ["none"]}}}, "pos", "no group has this system"),
        (
            override_flags(warmup_update=5, lr_scheduler="inverse_sqrt"),
            "warmup-update",
            "warmup-updates?",
        ),
        (override_flags(fp61=False), "fp61", "no such training flag"),
        (override_flags(adapt_after=5), "adapt-after", "no such training flag"),
        (override_flags(max_tokens="many"), "max-tokens", "invalid int value"),
        (override_flags(fp16=1), "fp16", "needs true or false"),
        (override_flags(dropout=True), "dropout", "expected one argument"),
        (override_flags(lr="fast"), "lr", "invalid value: 'fast'"),
        (override_flags(seed=3), "seed", "use the key seeds"),
        (override_flags(save_dir="x"), "save-dir", "sets this flag itself"),
        (override_flags(max_epoch=None), "none", "has no stopping criterion"),
        (override_flags(optimizer=None), "none", "needs an optimizer"),
        ({**override_flags(patience=3), "schedule": "default"}, "patience", "use restart-patience"),
        ({"average": 3}, "average", "only 2 checkpoints"),
        ({"hours": 0}, "hours", "needs a positive number"),
        ({"title": "a\x07b"}, "title", "without control characters"),
        (make_single_system(translation=False), "translation", "needs aux"),
        ({"corpora": {"pt-br-en": make_corpus()}}, "pt-br-en", "languages: [SOURCE, TARGET]"),
        ({"corpora": {"en-de": make_corpus(holdout=5)}}, "holdout", "creates valid and test"),
        ({"corpora": {"en-de": make_corpus(columns=[1, 2])}}, "columns", "has no effect"),
        (
            {"corpora": {"en-de": make_corpus(treebank={"de": "train.de.conllu"})}},
            "en-de",
            "treebank has no effect",
        ),
        ({"seeds": "one"}, "seeds", "needs an integer"),
        ({"sizes": [61]}, "sizes", "more than the 60 usable pairs"),
        ({"sample_seed": 2}, "sample_seed", "has no effect"),
        ({"tagger": {"name": "spacy"}}, "tagger", "nothing is tagged"),
        ({"score": {"metrics": "chrf", "tokenize": "zh"}}, "score", "is for BLEU"),
        ({"slurm": {"time": 5, "partiton": "a"}}, "partiton", "did you mean partition?"),
        ({"slurm": {"time": "4:00:00"}}, "time", "in minutes"),
        ({"corpora": {"ende": make_corpus()}}, "ende", "as in en-de"),
        ({"corpora": {"en-de": make_corpus(valid="valid.en")}}, "valid", "needs [SOURCE_FILE"),
        ({"corpora": {"en-de": make_corpus(aux={"pos": "source"})}}, "pos", "no system has this"),
    ],
)
def test_a_config_error_names_its_line_before_any_job(
    tmp_path, get_error_message, change, key, message
):
    study = write_study(tmp_path, **change)
    lines = [line.strip() for line in study.read_text().splitlines()]
    line_number = next(n for n, line in enumerate(lines, 1) if line.startswith(f"{key}:"))
    error = get_error_message(study)
    assert f"{study}, line {line_number}: {key}: " in error
    assert message in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "is empty"),
        (b"- a\n", "line 1: needs entries"),
        (b"title: a\n", "the key corpora is missing"),
        (b"title: a\ntitle: b\n", "line 2: title: given twice, first on line 1"),
        (b"title: a\n\tsizes: 1\n", "line 2: not valid YAML"),
        (b"title: a\nx: \x07\n", "line 2: not valid YAML"),
        (b"title: caf\xe9\n", "line 1: not valid UTF-8"),
        (b"&a {<<: *a}", "into itself"),
    ],
)
def test_a_malformed_file_gives_a_one_line_error(tmp_path, get_error_message, text, message):
    (tmp_path / "study.yaml").write_bytes(text)
    assert message in get_error_message(tmp_path / "study.yaml")


def test_corpora_are_checked_before_any_work(tmp_path, get_error_message):
    uneven = write_study(tmp_path, corpora={"en-de": make_corpus(test=["test.en", "train.de"])})
    assert "has 6 sentences and" in get_error_message(uneven)
    missing = write_study(tmp_path, corpora={"en-de": make_corpus(test=["test.en", "gone.de"])})
    assert f"{tmp_path / 'gone.de'}: no such file" in get_error_message(missing)


def test_dropped_training_pairs_are_counted(tmp_path, dry_run, caplog):
    (tmp_path / "pairs.tsv").write_text("en\tde\na\tb\nc\t\nd e f\tg\nh i j\tk\n")
    corpora = {"en-de": make_corpus(train="pairs.tsv")}
    dry_run(write_study(tmp_path, corpora=corpora, max_words=2, systems={"none": None}))
    assert "dropping 1 training pair(s): empty" in caplog.text
    assert "dropping 2 training pair(s): over 2 words" in caplog.text


def test_options_are_checked(tmp_path, get_error_message):
    study = write_study(tmp_path)
    assert "did you mean none?" in get_error_message(study, "--only", "nome")
    assert "at least 1" in get_error_message(study, "--jobs", 0)
    assert "no effect" in get_error_message(study, "--dry-run", "--jobs", 2)


def test_unrelated_and_newer_directories_are_rejected(tmp_path, get_error_message):
    study = write_study(tmp_path)
    assert "is not a study directory" in get_error_message(study, "--folder", tmp_path)
    marker = tmp_path / "study.study" / "interleave-study.json"
    marker.parent.mkdir()
    marker.write_text(json.dumps({"format_version": 2}))
    assert "has format version 2" in get_error_message(study)
    marker.write_text("{")
    assert "corrupt" in get_error_message(study)


@pytest.mark.parametrize("suffix", ["", ".conllu"])
def test_samples_are_seeded_nested_aligned_and_filtered(tmp_path, suffix):
    grammar.write_corpus(tmp_path, train=100, valid=0, test=0)
    paths = [tmp_path / name for name in get_pair_names("train", suffix)]

    def write_sample(size, seed):
        outputs = [tmp_path / name for name in get_pair_names("sample", suffix)]
        write_pairs(
            sample_pairs(filter_usable_pairs(read_parallel(paths), 8), size, seed), outputs, paths
        )
        return read_contents(outputs)

    def read_contents(files):
        return list(zip(*([(s.text, s.words) for s in read_sentences(file)] for file in files)))

    full, small, large = read_contents(paths), write_sample(10, 1), write_sample(30, 1)
    assert (len(small), len(large)) == (10, 30)
    assert small == [pair for pair in large if pair in small]
    assert large == [pair for pair in full if pair in large]
    assert small == write_sample(10, 1) != write_sample(10, 2)
    longest = [max(len(text.split()) for p in part for text, _ in p) for part in (large, full)]
    assert longest[0] <= 8 < longest[1]


@pytest.mark.parametrize(
    ("name", "trainings", "reports"),
    [
        ("iwslt14", 16, 2),
        ("sorbian", 4, 1),
        ("sorbian-treebank", 8, 2),
        ("sorbian-source", 8, 1),
        ("sorbian-monolingual", 3, 2),
        ("multi30k", 27, 2),
        ("sanchez-cartagena-2020", 128, 16),
        ("niehues-cho-2017", 20, 3),
    ],
)
def test_the_examples_pass_every_check(tmp_path, dry_run, name, trainings, reports):
    study = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text("utf-8"))
    for pair in study["corpora"].values():
        tests = pair["test"].values() if isinstance(pair["test"], dict) else [pair["test"]]
        lists = [pair["train"], pair["valid"], *tests, *pair.get("aux", {}).values()]
        lists.append(pair.get("treebank", {}).values())
        for file in (file for files in lists if files != "source" for file in files):
            write_stub_file(tmp_path / file)
        if "monolingual" in pair:
            # The stub's one sentence is a training target, which would be dropped.
            pair["monolingual"] = "monolingual.txt"
            (tmp_path / "monolingual.txt").write_text("Another sentence.\n")
    # The stub files are too small for the real sizes.
    (tmp_path / "study.yaml").write_text(yaml.safe_dump({**study, "sizes": [1]}, sort_keys=False))
    steps = Counter(dry_run(tmp_path / "study.yaml").values())
    assert (steps["train"], steps["report"]) == (trainings, reports)


def write_stub_file(path):
    from interleave_plugin.io.atomic import open_atomic

    word = f"{path.parent.name}/{path.name}"
    rows = {".conllu": f"1\t{word}\t_\tX\tXY\t_\t_\t_\t_\t_", ".tsv": f"{word}\tO"}
    with open_atomic(path) as file:
        print(rows.get(Path(path.name.removesuffix(".gz")).suffix, word), file=file)


def test_help_imports_neither_torch_nor_yaml():
    code = "import sys; from interleave_plugin.cli.main import parse_arguments;"
    code += "parse_arguments(['user-dir']);"
    code += "print({'torch', 'yaml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("title", ["Tags 🙂", "10\u00a0000\u202fpairs", "👩\u200d🔬 می\u200cخواهم"])
@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_a_title_may_be_any_line_of_text(tmp_path, dry_run, title, ensure_ascii):
    study = write_study(tmp_path, systems={"none": None})
    with study.open("a", encoding="utf-8") as file:
        print("title:", json.dumps(title, ensure_ascii=ensure_ascii), file=file)
    [report] = get_commands(dry_run(study), "report")
    assert get_option_value("--title", report) == f"{title}: en-de/all, test"


@pytest.mark.parametrize(
    ("name", "languages", "expected"),
    [
        ("en-zh-hant", None, ["en", "zh-hant"]),
        ("pt-BR-pt-PT", None, ["pt-BR", "pt-PT"]),
        ("sr-Latn-RS-es-419", None, ["sr-Latn-RS", "es-419"]),
        ("src-target", None, ["src", "target"]),
        ("news", ["pt-br", "hsb"], ["pt-br", "hsb"]),
    ],
)
def test_language_codes_reach_preparing_and_scoring(tmp_path, dry_run, name, languages, expected):
    corpus = make_corpus(**({"languages": languages} if languages else {}))
    commands = dry_run(write_study(tmp_path, corpora={name: corpus}, systems={"none": None}))
    [preparation] = get_commands(commands, "prepare")
    assert [get_option_value(flag, preparation) for flag in ("-s", "-t")] == expected
    for step in ("score", "report"):
        assert get_option_value("--lang", get_commands(commands, step)[0]) == expected[1]


def test_a_sample_keeps_its_tagger_record(tmp_path):
    comment = TaggerRecord("spacy", "de_core_news_sm").to_comment()
    inputs, outputs = (
        [tmp_path / "a.txt", tmp_path / "b.conllu"],
        [tmp_path / "c.txt", tmp_path / "d.conllu"],
    )
    inputs[0].write_text("dog\n")
    inputs[1].write_text(f"{comment}\n1\tHund\tHund\tNOUN\t_\t_\t_\t_\t_\t_\n")
    write_pairs(read_parallel(inputs), outputs, inputs)
    assert outputs[0].read_text() == "dog\n"
    assert outputs[1].read_text().splitlines()[0] == comment
