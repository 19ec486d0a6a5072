"""The stored forms of a tagger record."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interleave_plugin.vocabulary.tagger_record import TaggerRecord, abbreviate_path

names = st.text(min_size=1, max_size=10)


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.builds(TaggerRecord, names, *[st.none() | names] * 3, st.booleans()))
def test_a_record_round_trips_through_one_comment_line(record):
    assert len(record.to_comment().splitlines()) == 1
    assert TaggerRecord.from_comment(record.to_comment()) == record


@pytest.mark.parametrize(
    "line",
    ["# tagger = TreeTagger", "# tagger = {x}", '# tagger = {"name": 1}', '# text = {"name": "a"}'],
)
def test_other_comments_are_not_records(line):
    assert TaggerRecord.from_comment(line) is None


def test_the_home_directory_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "ada"))
    monkeypatch.chdir(tmp_path)
    assert abbreviate_path("ada/taggers/hsb") == "~/taggers/hsb"
    assert abbreviate_path("adam/hsb") == str(tmp_path.resolve() / "adam" / "hsb")


def test_a_moved_model_is_the_same_tagger_and_a_retrained_one_is_not():
    record = TaggerRecord("trained", "hsb", "~/hsb", "01ab")
    assert record.is_same_tagger(TaggerRecord("trained", "copy", "/data/copy", "01ab"))
    assert not record.is_same_tagger(TaggerRecord("trained", "hsb", "~/hsb", "02cd"))
