"""Real studies, with tiny models."""

import json

import grammar
from support.forked_jobs import forked_jobs as forked_jobs
from support.prepared_files import DataBin
from support.study_files import FLAGS, get_option_value, make_corpus, write_pair_table, write_study

from interleave_plugin.cli.main import main
from interleave_plugin.corpus.formats.readers import read_sentences

SIZES = {"layers": 1, "embed-dim": 32, "ffn-embed-dim": 32}
TINY_MODEL_FLAGS = {
    f"{side}-{name}": size for side in ("encoder", "decoder") for name, size in SIZES.items()
}


def test_a_tagged_and_a_multitask_system_from_corpus_to_report(tmp_path, capsys, forked_jobs):
    directory = tmp_path / "my corpus, é"
    entities = [f"entities.{split}.tsv" for split in ("train", "valid", "test")]
    study = write_study(
        directory,
        corpora={"en-de": make_corpus(aux={"ner": entities}, treebank={"de": "train.de.conllu"})},
        errors=True,
        sizes=[40],
        vocab_size=400,
        beam=2,
        train={**FLAGS, **TINY_MODEL_FLAGS, "max-target-positions": 100, "cpu": True},
        systems={
            "multitask": {"aux": ["ner"], "schedule": "adapted", "train": {"adapt-after": 3}},
            "factored": {"target_tags": "msd", "tag_decoder": "factored", "average": 2},
        },
    )
    assert main(["run", str(study), "--jobs", "2"]) == 0

    results = directory / "study.study/results/en-de/40"
    output = capsys.readouterr().out
    assert str(results / "reports/test/report.html") in output
    assert output.startswith(
        (results / "reports/test/figures/summary.txt").read_text("utf-8").strip()
    )
    assert "BLEU" in output and "factored" in output

    def read_json(name):
        return json.loads((results / name).read_text("utf-8"))

    for name in ("scores", "errors"):
        systems = read_json(f"reports/test/{name}.json")["systems"]
        assert [system["name"] for system in systems] == ["multitask", "factored"]
    assert read_json("systems/multitask/seed1/test.accuracy.json")["labels"]["ner"]["words"] > 0
    assert read_json("systems/factored/seed1/test.accuracy.json")["force_tags"]["all"]["total"] > 0
    assert (results / "systems/factored/seed1/test.de").read_text("utf-8").count("\n") == 6
    log = (results / "systems/multitask/seed1/train.log").read_text("utf-8")
    assert (results.parent / "taggers/de/tagger.json").exists()
    assert read_json("systems/factored/seed1/test.decoding.json")["sentences"] == 6
    assert "adapting the best model to the main task" in log
    assert "incomplete" not in (results / "reports/test/report.html").read_text("utf-8")

    assert main(["run", str(study), "--dry-run"]) == 0
    assert "interleave " not in capsys.readouterr().out


def test_monolingual_text_is_back_translated_tagged_and_mixed_in(tmp_path, forked_jobs):
    def read_texts(path):
        return [sentence.text for sentence in read_sentences(path)]

    grammar.write_corpus(tmp_path, train=60, valid=6, test=6)
    other = grammar.write_corpus(tmp_path / "other", train=30, valid=0, test=0, seed=2)
    study = write_study(
        tmp_path,
        corpora={"en-de": make_corpus(monolingual=["other/train.de.conllu", "test.de.conllu"])},
        vocab_size=400,
        beam=1,
        train={**FLAGS, **TINY_MODEL_FLAGS, "max-epoch": 1, "cpu": True},
        reverse_model={"train": {"max-epoch": 10, "validate-interval": 10, "save-interval": 10}},
        systems={
            "none": None,
            "bt": {"back_translation": True, "upsample": 2, "source_tags": "pos"},
        },
    )
    assert main(["run", str(study), "--jobs", "1"]) == 0

    results = tmp_path / "study.study/results/en-de/all"
    sources, targets = (
        read_texts(results / "back-translation" / f"synthetic.{name}.gz")
        for name in ("en", "de.conllu")
    )
    assert len(sources) == len(targets) > 15 and all(sources)
    assert set(targets) <= set(read_texts(other / "train.de")) - set(
        read_texts(tmp_path / "test.de")
    )
    assert {"the", "a"} & set(" ".join(sources).lower().split())
    baseline, mixed = (
        DataBin(results / f"systems/{name}/seed1/data-bin") for name in ("none", "bt")
    )
    for side, lang, synthetic in (("source", "en", sources), ("target", "de", targets)):
        assert mixed.read_texts(side=side) == 2 * read_texts(tmp_path / f"train.{lang}") + synthetic
    assert baseline.read_files()["sentencepiece.model"] == mixed.read_files()["sentencepiece.model"]
    scores = json.loads((results / "reports/test/scores.json").read_text("utf-8"))
    assert [system["name"] for system in scores["systems"]] == ["none", "bt"]


def test_one_table_gives_a_model_within_the_time_budget(tmp_path, capsys, caplog):
    pairs, directory = write_pair_table(tmp_path / "pairs.tsv"), tmp_path / "work"
    # spaCy has no pipeline for Upper or Lower Sorbian, so one system is trained, without tags.
    arguments = ["run", "-s", "hsb", "-t", "dsb", str(pairs), "--folder", str(directory)]
    arguments += ["--columns", "German", "English", "--tagger", "spacy", "--hours", "0.0003"]
    assert main(arguments) == 0
    assert "No tagger for hsb" in caplog.text
    results = directory / "results/hsb-dsb"
    model = results / "all/systems/none/seed1/model.pt"
    assert str(model) in capsys.readouterr().out.partition("Report: ")[0]

    # One second is less than the start-up time, so the budget allows the minimum of one update.
    [record] = directory.glob("jobs/train-*/done.json")
    assert get_option_value("--max-update", json.loads(record.read_text())["command"]) == "1"
    assert "num_updates 1 " in model.with_name("train.log").read_text("utf-8")
    problems = json.loads((results / "all/reports/test/scores.json").read_text("utf-8"))["problems"]
    assert not problems["failed_jobs"] and not (problems["overlap"] or {}).get("sentences")

    assert main([*arguments, "--dry-run"]) == 0
    assert "jobs/" not in capsys.readouterr().out
