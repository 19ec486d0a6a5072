"""Real stanza and spaCy pipelines, with tiny models that are trained on the synthetic grammar."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice
from pathlib import Path

import grammar
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interleave_plugin.corpus.formats.conllu import read_conllu
from interleave_plugin.corpus.formats.readers import read_text
from interleave_plugin.corpus.sentence import Sentence, clean_text
from interleave_plugin.corpus.tagging import (
    Tagger,
    TaggerOptions,
    load_tagger,
    load_tokenizer,
    read_annotated_sentences,
    resolve_options,
)
from interleave_plugin.corpus.tagging.spans import extract_word, repair_spans
from interleave_plugin.corpus.tagging.workers import count_usable_cores, map_in_workers
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.tagger_record import TaggerRecord
from interleave_plugin.vocabulary.word import Word

EDGE_CASES = [
    "Wie geht´s bei ½ m² in Łódź 🙂",
    "a|b <NOUN> </s> <unk> <PAD> <UNK> @@ #1 ▁ &amp; _",
    "Er ging. Sie blieb.",
    "",
    "\x97",
    "a\x97 \x01b\u200b\xad c\x9f",
    "x" * 1500 + " zum Zug.",
    "Der Hund geht zum Zug. " * 60 + "Ende",
]
seeded = settings(derandomize=True, deadline=None, database=None)
characters = st.characters(codec="utf-8") | st.sampled_from(" .\x97\u0301")
texts = st.text(characters, max_size=30).map(clean_text)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return grammar.write_corpus(tmp_path_factory.mktemp("corpus"), train=300, valid=0, test=100)


@pytest.fixture(scope="module")
def tiny_spacy(corpus):
    spacy = pytest.importorskip("spacy")
    spacy.util.fix_random_seed(1)
    nlp = spacy.blank("de")
    nlp.add_pipe("morphologizer", config={"model": {"tok2vec": {"encode": {"depth": 1}}}})
    examples = []
    for sentence in read_conllu(corpus / "train.de.conllu"):
        labels = {
            "words": [word.form for word in sentence.words],
            "spaces": [word.space_after for word in sentence.words],
            "pos": [word.upos.split("+")[0] for word in sentence.words],
            "morphs": [word.features for word in sentence.words],
        }
        examples.append(spacy.training.Example.from_dict(nlp.make_doc(sentence.text), labels))
    nlp.initialize(lambda: examples)
    for batch in spacy.util.minibatch(examples * 3, 10):
        nlp.update(batch)
    nlp.add_pipe("attribute_ruler").add([[{"IS_PUNCT": True}]], {"LEMMA": "--"})
    nlp.to_disk(corpus / "spacy")
    return corpus / "spacy"


@pytest.fixture(scope="module", params=["stanza", "spacy", "trained"])
def options(request):
    name = None if request.param == "trained" else request.param
    return TaggerOptions(name, str(request.getfixturevalue(f"tiny_{request.param}")))


@pytest.fixture(scope="module")
def tagger(options):
    return load_tagger("de", options, workers=1)


def annotate(tagger, lines):
    return list(tagger.annotate(Sentence(text, None, i) for i, text in enumerate(lines, 1)))


def assert_forms_reproduce(sentences, lines):
    assert [(s.line, s.text) for s in sentences] == list(enumerate(lines, 1))
    assert [Sentence.from_words(s.words).text for s in sentences] == lines
    for word in (word for sentence in sentences for word in sentence.words):
        assert word.form == clean_text(word.form) != ""
        assert word.upos != "_"


def test_tags_are_mostly_correct(options, corpus):
    predicted = [
        w for s in read_annotated_sentences(corpus / "test.de", "de", options) for w in s.words
    ]
    reference = [w for s in read_conllu(corpus / "test.de.conllu") for w in s.words]
    assert [(w.form, w.space_after) for w in predicted] == [
        (w.form, w.space_after) for w in reference
    ]
    assert sum(a.upos == b.upos for a, b in zip(predicted, reference)) > 0.9 * len(reference)
    assert sum(a.features == b.features for a, b in zip(predicted, reference)) > 0.6 * len(
        reference
    )


def test_forms_reproduce_edge_cases(tagger):
    assert_forms_reproduce(annotate(tagger, EDGE_CASES), EDGE_CASES)


@settings(seeded, max_examples=25)
@given(st.lists(texts, max_size=8))
def test_forms_reproduce_any_line(tagger, lines):
    assert_forms_reproduce(annotate(tagger, lines), lines)


@seeded
@given(texts, st.lists(st.tuples(st.integers(0, 35), st.integers(0, 35))))
def test_repaired_spans_reproduce_the_text(text, spans):
    words = [extract_word(text, span) for span in repair_spans(text, spans)]
    assert Sentence.from_words(words).text == text
    assert all(word.form == word.form.strip() != "" for word in words)


def test_the_tokenizer_gives_the_taggers_words(options, tagger):
    unlabelled = [
        [Word(w.form, space_after=w.space_after) for w in s.words]
        for s in annotate(tagger, EDGE_CASES)
    ]
    assert [s.words for s in annotate(load_tokenizer("de", options), EDGE_CASES)] == unlabelled


def test_pretokenized_text_is_split_at_spaces_alone(options):
    sentences = annotate(
        load_tagger("de", TaggerOptions(options.tagger, options.model, True)), EDGE_CASES
    )
    assert_forms_reproduce(sentences, EDGE_CASES)
    assert [[w.form for w in s.words] for s in sentences] == [line.split() for line in EDGE_CASES]


@pytest.mark.parametrize("pretokenized", [False, True])
def test_a_multi_word_token_is_one_word(tiny_stanza, pretokenized):
    tagger = load_tagger("de", TaggerOptions("stanza", str(tiny_stanza), pretokenized))
    (sentence,) = annotate(tagger, ["Anna geht zum Zug ."])
    assert sentence.words[2][:3] == ("zum", "zu+dem", "ADP+DET")
    assert "Case=Dat" in sentence.words[2].features


def test_punctuation_is_its_own_lemma(tagger):
    assert annotate(tagger, ["Anna geht!"])[0].words[-1].lemma == "!"


def test_sentences_with_words_pass_through(tagger):
    annotated = Sentence("Anna geht", [Word("Anna geht", upos="X")], 7)
    first, second = tagger.annotate([annotated, Sentence("Anna geht", None, 8)])
    assert first == annotated
    assert len(second.words) == 2


def test_conllu_and_pretokenized_words_need_no_library(corpus):
    code = """if True:
        import sys
        import interleave_plugin.cli.annotate
        from interleave_plugin.corpus.sentence import Sentence
        from interleave_plugin.corpus.tagging import *
        options = TaggerOptions(model="/no/such/directory", pretokenized=True)
        print(len(list(read_annotated_sentences(sys.argv[1], "de", options))))
        print(len(next(load_tokenizer("de", options).annotate([Sentence("a b. c")])).words))
        print({"torch", "stanza", "spacy"} & set(sys.modules))
    """
    command = [sys.executable, "-c", code, corpus / "test.de.conllu"]
    assert subprocess.check_output(command, text=True).split() == ["100", "3", "set()"]


@linux_only
def test_workers_give_the_same_sentences(tagger, corpus):
    parallel = Tagger(tagger.backend, workers=2)
    parallel.batch_size = 40
    expected = list(tagger.annotate(read_text(corpus / "train.de")))
    assert list(parallel.annotate(read_text(corpus / "train.de"))) == expected


@linux_only
def test_workers_stream_in_order_and_end_with_their_reader():
    source = count()
    results = map_in_workers(lambda item: (item, os.getpid()), source, 3)
    items, processes = zip(*islice(results, 10))
    results.close()
    assert items == tuple(range(10))
    assert next(source) == 13
    assert len(set(processes)) == 3
    assert not any(os.path.exists(f"/proc/{process}") for process in processes)


@linux_only
def test_a_failing_worker_is_reported():
    with pytest.raises(ZeroDivisionError):
        list(map_in_workers(lambda item: 1 / item, [1, 0, 2], 2))
    with pytest.raises(ChildProcessError, match="was killed"):
        list(map_in_workers(lambda item: os.kill(os.getpid(), signal.SIGKILL), range(5), 2))


@linux_only
def test_all_cores_are_used_unless_limited(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert count_usable_cores() == len(os.sched_getaffinity(0))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert count_usable_cores() == 1


def test_invalid_models_are_named(options, tmp_path):
    with pytest.raises(InputError, match="'fr'"):
        load_tagger("fr", options)
    for directory in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match=f"^{directory}: "):
            load_tagger("de", TaggerOptions(options.tagger, str(directory)))


def test_a_corrupt_stanza_model_is_named(tiny_stanza, tmp_path):
    directory = shutil.copytree(tiny_stanza, tmp_path / "models")
    (directory / "de" / "pos" / "tiny.pt").write_bytes(b"damaged")
    with pytest.raises(InputError, match="models: could not load"):
        load_tagger("de", TaggerOptions(model=str(directory)))


def test_spacy_errors_name_the_missing_component(tmp_path):
    pytest.importorskip("spacy").blank("de").to_disk(tmp_path)
    with pytest.raises(InputError, match="gives no POS tags"):
        load_tagger("de", TaggerOptions("spacy", str(tmp_path)))
    with pytest.raises(InputError, match="spacy download zz_core_news_sm"):
        load_tagger("zz", TaggerOptions("spacy"))


@pytest.fixture
def model_server(tiny_stanza, tmp_path, monkeypatch):
    """A loopback server in place of stanza's, with an empty directory to download to."""
    from stanza.resources import common

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            server.requests.append(self.path)

    directory = shutil.copytree(tiny_stanza, tmp_path / "model_server")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory))
    server.directory, server.requests = directory, []
    url = f"http://127.0.0.1:{server.server_port}"
    resources = json.loads((directory / "resources.json").read_text())
    resources["url"] = url + "/{lang}/{filename}"
    (directory / f"resources_{common.DEFAULT_RESOURCES_VERSION}.json").write_text(
        json.dumps(resources)
    )
    monkeypatch.setattr(common, "DEFAULT_RESOURCES_URL", url)
    monkeypatch.setattr(common, "DEFAULT_MODEL_DIR", str(tmp_path / "downloads"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_stanza_downloads_once(model_server):
    load_tagger("de", TaggerOptions())
    assert "/de/pos/tiny.pt" in model_server.requests
    model_server.requests.clear()
    for package in (None, "tiny"):
        (sentence,) = annotate(load_tagger("de", TaggerOptions(model=package)), ["Anna geht."])
        assert sentence.words[0].upos == "PROPN"
    assert model_server.requests == []
    with pytest.raises(InputError, match="package 'huge'"):
        load_tagger("de", TaggerOptions(model="huge"))
    with pytest.raises(InputError, match="no models for the language 'url'"):
        load_tagger("url", TaggerOptions())
    assert ["resources_" in path for path in model_server.requests] == [True, True]


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("resources_*.json", r"\Acould not download .* for 'de' .*404.*--model\Z"),
        ("de/pos/tiny.pt", r"\A.*could not load .* for 'de' .*tiny.pt.*\Z"),
    ],
)
def test_a_failed_download_is_one_line_and_can_be_repeated(model_server, missing, message):
    (path,) = model_server.directory.glob(missing)
    hidden = path.rename(model_server.directory / "hidden")
    with pytest.raises(InputError, match=message):
        load_tagger("de", TaggerOptions())
    hidden.rename(path)
    assert annotate(load_tagger("de", TaggerOptions()), ["Anna geht."])[0].words[0].upos == "PROPN"


@pytest.mark.parametrize("stale_part", ["models", "languages"])
def test_stale_resources_are_refreshed_once(model_server, tiny_stanza, tmp_path, stale_part):
    from stanza.resources.common import get_md5

    directory = shutil.copytree(tiny_stanza, tmp_path / "downloads")
    resources = json.loads((directory / "resources.json").read_text())
    if stale_part == "models":
        (directory / "de" / "pos" / "tiny.pt").write_bytes(b"an older format")
        resources["de"]["pos"]["tiny"]["md5"] = get_md5(directory / "de" / "pos" / "tiny.pt")
    else:
        del resources["de"]
    (directory / "resources.json").write_text(json.dumps(resources))
    for _ in range(2):
        (sentence,) = annotate(load_tagger("de", TaggerOptions()), ["Anna geht."])
        assert sentence.words[0].upos == "PROPN"
    assert sum("resources_" in path for path in model_server.requests) == 1


def test_a_load_failure_is_not_reported_as_a_network_failure(model_server, monkeypatch):
    def raise_out_of_memory(*args, **kwargs):
        raise RuntimeError("CUDA out of memory")

    monkeypatch.setattr("stanza.Pipeline", raise_out_of_memory)
    with pytest.raises(InputError, match="CUDA out of memory") as raised:
        load_tagger("de", TaggerOptions())
    assert "connection" not in str(raised.value)


def test_cpu_keeps_stanza_off_the_gpu(tiny_stanza, monkeypatch):
    monkeypatch.setattr("stanza.pipeline.core.default_device", lambda: "meta")
    tokenizers = [
        load_tokenizer("de", TaggerOptions(model=str(tiny_stanza), cpu=cpu))
        for cpu in (False, True)
    ]
    assert [tokenizer.backend.on_gpu for tokenizer in tokenizers] == [True, False]


def test_cpu_keeps_spacy_off_the_gpu(tiny_spacy, monkeypatch):
    monkeypatch.setattr("spacy.prefer_gpu", lambda: True)
    taggers = [
        load_tagger("de", TaggerOptions(model=str(tiny_spacy), cpu=c)) for c in (False, True)
    ]
    assert [tagger.backend.on_gpu for tagger in taggers] == [True, False]


@pytest.mark.parametrize("lang", ["de-AT", "de_DE", "DE"])
def test_regional_codes_select_the_languages_model(options, tagger, lang):
    lines = ["Anna geht zum Zug."]
    assert annotate(load_tagger(lang, options), lines) == annotate(tagger, lines)


def test_traditional_chinese_never_gets_the_simplified_model(tiny_stanza, tmp_path):
    models = json.loads((tiny_stanza / "resources.json").read_text())["de"]
    resources = {"zh": {"alias": "zh-hans"}, "zh-hans": models, "zh-hant": models}
    (tmp_path / "resources.json").write_text(json.dumps(resources))
    (tmp_path / "zh-hant").symlink_to(tiny_stanza / "de")
    for lang in ("zh-hant", "zh-Hant", "zh_TW"):
        load_tokenizer(lang, TaggerOptions(model=str(tmp_path)))
    with pytest.raises(InputError, match="zh-hans"):
        load_tokenizer("zh-CN", TaggerOptions(model=str(tmp_path)))


def test_lexical_features_are_removed(tiny_spacy, tmp_path):
    nlp = pytest.importorskip("spacy").load(tiny_spacy)
    morphology = {"MORPH": "Number=Sing|Reading=アンナ"}
    nlp.get_pipe("attribute_ruler").add([[{"TEXT": "Anna"}]], morphology)
    nlp.to_disk(tmp_path)
    (sentence,) = annotate(load_tagger("de", TaggerOptions(model=str(tmp_path))), ["Anna geht."])
    assert sentence.words[0].features == "Number=Sing"


def test_the_recorded_tagger_is_the_default(options, tagger):
    assert (tagger.record.name, tagger.record.model) == (
        options.tagger or "trained",
        Path(options.model).name,
    )
    for user_options in (TaggerOptions(), TaggerOptions(options.tagger)):
        reloaded = load_tagger("de", resolve_options(user_options, tagger.record))
        assert reloaded.record == tagger.record


def test_an_explicit_model_overrides_the_record(tiny_stanza, caplog):
    record = TaggerRecord("spacy", "de_core_news_zz")
    tagger = load_tagger("de", resolve_options(TaggerOptions(model=str(tiny_stanza)), record))
    assert tagger.record.name == "stanza"
    assert "annotated with spacy (de_core_news_zz)" in caplog.text


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (TaggerRecord("spacy", "de_core_news_zz"), r"spacy \(de_core_news_zz\).*spacy download"),
        (TaggerRecord("spacy", "numpy"), "nor an installed spaCy pipeline"),
        (TaggerRecord("stanza", "absent", "~/absent"), r"stanza \(~/absent\).*does not exist"),
        (TaggerRecord("future"), "unknown tagger 'future'"),
    ],
)
def test_an_unavailable_recorded_tagger_is_named(record, message):
    pytest.importorskip("spacy")
    with pytest.raises(InputError, match=f"training data was annotated with .*{message}"):
        load_tagger("de", resolve_options(TaggerOptions(), record))
