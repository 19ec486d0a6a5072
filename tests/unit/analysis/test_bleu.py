"""The choice of BLEU's tokenizer."""

import json

import pytest
import sacrebleu
from sacrebleu.tokenizers import tokenizer_ja_mecab, tokenizer_ko_mecab, tokenizer_spm
from support.evaluation_files import Command, write_text

from interleave_plugin.analysis.loading import load_systems
from interleave_plugin.analysis.scores import score_systems, scores_as_json
from interleave_plugin.analysis.scores.bleu import TOKENIZERS, select_tokenizer

CHINESE = ["他每天早上坐火车去城里上班。", "这本书是我姐姐送给我的。", "订单 XY 34 Z 明天发货。"]
SIMILAR = ["他每天早晨坐火车去城里上班。", "这本书是我妹妹送给我的。", "订单XY34Z明天发货。"]
UNRELATED = ["下雨了。", "门开着。", "订单 XY 34 Z 丢了。"]
JAPANESE, KOREAN, THAI = "東京駅で友達に会いました。", "나는 학교에 갑니다.", "ฉันชอบกินข้าวผัด"


@pytest.fixture
def score(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, lines in ("ref", CHINESE), ("similar", SIMILAR), ("unrelated", UNRELATED):
        write_text(name, lines)
    return Command("score", capsys)


def compute_bleu(hypotheses, **options):
    return sacrebleu.BLEU(**options).corpus_score(hypotheses, [CHINESE]).score


@pytest.mark.parametrize("options", [[], ["--lang", "zh"], ["--lang", "tgt"]])
def test_chinese_is_scored_as_sacrebleu_scores_it(score, options):
    similar, unrelated = score.get_systems("--ref", "ref", "similar", "unrelated", *options)
    assert similar["bleu"] == pytest.approx(compute_bleu(SIMILAR, trg_lang="zh"))
    assert unrelated["bleu"] == pytest.approx(compute_bleu(UNRELATED, trg_lang="zh"))
    assert compute_bleu(SIMILAR) < compute_bleu(UNRELATED)
    assert all(similar[metric] > unrelated[metric] for metric in ("bleu", "chrf", "beer"))


def test_the_python_api_selects_the_tokenizer_too(score):
    result = scores_as_json(score_systems(*load_systems(["ref"], {"a": ["similar"]})))
    assert result["systems"][0]["bleu"] == pytest.approx(compute_bleu(SIMILAR, trg_lang="zh"))


def test_options_override_the_script(score):
    def get_signature(*arguments):
        return json.loads(score.run("--ref", *arguments, "--json"))["signatures"]["bleu"]

    write_text("latin", ["ni hao"])
    assert "tok:zh" in get_signature("latin", "latin", "--lang", "zh")
    assert "tok:intl" in get_signature("ref", "similar", "--lang", "zh", "--tokenize", "intl")


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("zh-Hant", "", "zh"),
        ("jpn_Jpan", "", "ja-mecab"),
        ("KO", "", "ko-mecab"),
        ("de", "Straße", "13a"),
        ("yue", "佢哋喺度食飯", "zh"),
        ("th", THAI, "char"),
        (None, JAPANESE, "ja-mecab"),
        (None, KOREAN, "ko-mecab"),
        (None, "ខ្ញុំស្រឡាញ់អ្នក", "char"),
        (None, "请用 Python 和 Linux 运行这个程序", "zh"),
        (None, "The city of Beijing (北京) is large.", "13a"),
        (None, "Привет, мир", "13a"),
        (None, "नमस्ते दुनिया", "13a"),
        (None, "123", "13a"),
    ],
)
def test_the_language_or_the_script_selects_the_tokenizer(language, text, expected):
    assert select_tokenizer(language, [text]) == expected


def test_identical_thai_files_score_100(score):
    assert score.get_systems("--ref", write_text("th", [THAI]), "th")[0]["bleu"] == pytest.approx(
        100
    )


@pytest.mark.parametrize(
    ("module", "text", "package"),
    [
        (tokenizer_ja_mecab, JAPANESE, "sacrebleu[ja]"),
        (tokenizer_ko_mecab, KOREAN, "sacrebleu[ko]"),
    ],
)
def test_a_missing_tokenizer_names_its_package(score, monkeypatch, module, text, package):
    monkeypatch.setattr(module, "MeCab", None)
    write_text("text", [text])
    assert package in score.get_error_message("--ref", "text", "text")
    assert score.get_systems("--ref", "text", "text", "--metrics", "chrf")[0]["chrf"] == 100


def test_a_failed_model_download_is_one_line(score, monkeypatch, tmp_path):
    def download_file(*arguments):
        raise OSError("offline")

    monkeypatch.setattr(tokenizer_spm, "SACREBLEU_DIR", str(tmp_path))
    monkeypatch.setattr(tokenizer_spm, "download_file", download_file)
    message = score.get_error_message("--ref", "ref", "similar", "--tokenize", "flores200")
    assert "flores200: offline" in message


@pytest.mark.parametrize("language", [None, "zh"])
def test_the_scorer_of_fairseq_generate_selects_the_tokenizer_too(language):
    from fairseq.scoring import build_scorer
    from omegaconf import OmegaConf

    from interleave_plugin.decoding.bleu_scorer import SCORER

    scorer = build_scorer(OmegaConf.create({"_name": SCORER, "bleu_language": language}), None)
    for reference, hypothesis in zip(CHINESE, SIMILAR):
        scorer.add_string(reference, hypothesis)
    assert scorer.score() == pytest.approx(compute_bleu(SIMILAR, trg_lang="zh"))


def test_every_tokenizer_of_sacrebleu_is_accepted():
    assert set(sacrebleu.BLEU.TOKENIZERS) <= set(TOKENIZERS)
