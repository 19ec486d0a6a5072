"""A study, as its YAML file describes it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from interleave_plugin.analysis.scores.bleu import TOKENIZERS
from interleave_plugin.analysis.scores.metrics import METRIC_TITLES, build_metrics
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike
from interleave_plugin.study.config.corpora import (
    Corpus,
    PathResolver,
    create_path_resolver,
    read_corpus,
)
from interleave_plugin.study.config.slurm_resources import SlurmResources, read_resources
from interleave_plugin.study.config.systems import (
    SETTINGS,
    ConfigLayer,
    System,
    read_reverse_system,
    read_system,
)
from interleave_plugin.study.config.taggers import TaggerConfig, read_tagger
from interleave_plugin.study.config.yaml_nodes import YamlNode, read_yaml
from interleave_plugin.study.planning.jobs import Argument, format_option

ALL_PAIRS = "all"
_KEYS = (
    "title",
    "corpora",
    "tagger",
    "sizes",
    "sample_seed",
    "max_words",
    "systems",
    "groups",
    "reverse_model",
    "score",
    "errors",
    "slurm",
    *SETTINGS,
)


@dataclass(frozen=True)
class Study:
    config: ConfigLayer
    title: str
    corpora: list[Corpus]
    tagger: TaggerConfig
    sizes: list[int | None]
    """None is the whole corpus."""
    sample_seed: int
    max_words: int | None
    groups: dict[str, list[System]]
    """A study without `groups` has a single group whose name is empty."""
    reverse_system: System | None
    """The model that back-translates, if a system needs one."""
    scoring_arguments: list[Argument]
    count_errors: bool
    slurm: SlurmResources | None

    @property
    def systems(self) -> Iterator[System]:
        return (system for systems in self.groups.values() for system in systems)


def read_study(path: PathLike, data: PathLike | None = None) -> Study:
    """Parse `path`. Relative paths resolve against `data`, by default the file's directory."""
    config = read_yaml(path).as_mapping(_KEYS, required=("corpora", "systems"))
    base = Path(path).parent if data is None else data
    resolve_path = create_path_resolver(base)
    groups = _read_groups(config, resolve_path)
    aux = sorted({name for systems in groups.values() for system in systems for name in system.aux})
    reverse_system = _read_reverse_model(config, groups, resolve_path)
    corpora = [
        read_corpus(node, resolve_path, aux, uses_monolingual=reverse_system is not None)
        for node in config["corpora"].as_named_mapping().values()
    ]
    for systems in groups.values():
        if not systems[0].translation:
            raise systems[0].node.make_error("the first system is the baseline; it must translate")
    langs = sorted({lang for corpus in corpora for lang in corpus.langs})
    sizes = _read_sizes(config.get("sizes"))
    if "sample_seed" in config and not any(sizes):
        raise config["sample_seed"].make_error("has no effect, since sizes draws no sample")
    return Study(
        config=config,
        title=config["title"].as_text() if "title" in config else Path(path).stem,
        corpora=corpora,
        tagger=read_tagger(config["tagger"], langs, base) if "tagger" in config else TaggerConfig(),
        sizes=sizes,
        sample_seed=config["sample_seed"].as_integer(minimum=0) if "sample_seed" in config else 1,
        max_words=config["max_words"].as_integer() if "max_words" in config else None,
        groups=groups,
        reverse_system=reverse_system,
        scoring_arguments=_read_scoring(config.get("score"), corpora),
        count_errors="errors" not in config or config["errors"].as_boolean(),
        slurm=read_resources(config["slurm"]) if "slurm" in config else None,
    )


def _read_sizes(node: YamlNode | None) -> list[int | None]:
    if node is None:
        return [None]
    return [
        None if size.as_text() == ALL_PAIRS else size.as_integer()
        for size in node.as_distinct_list()
    ]


def _read_groups(config: ConfigLayer, resolve_path: PathResolver) -> dict[str, list[System]]:
    systems = config["systems"].as_named_mapping()
    if "groups" not in config:
        return {"": [read_system(node, [config], resolve_path) for node in systems.values()]}
    groups = {}
    for name, node in config["groups"].as_named_mapping().items():
        layer = node.as_mapping((*SETTINGS, "systems"))
        members = list(systems)
        if "systems" in layer:
            members = [item.as_choice(systems) for item in layer["systems"].as_distinct_list()]
        groups[name] = [
            read_system(systems[member], [config, layer], resolve_path) for member in members
        ]
    used = {system.name for members in groups.values() for system in members}
    for name, node in systems.items():
        if name not in used:
            raise node.make_error("no group has this system")
    return groups


def _read_reverse_model(
    config: ConfigLayer, groups: dict[str, list[System]], resolve_path: PathResolver
) -> System | None:
    node = config.get("reverse_model")
    for system in (system for systems in groups.values() for system in systems):
        if system.back_translation:
            node = node or system.config["back_translation"].make_null("reverse_model")
            return read_reverse_system(node, config, resolve_path)
    if node:
        raise node.make_error("has no effect, since no system has back_translation")
    return None


def _read_scoring(node: YamlNode | None, corpora: list[Corpus]) -> list[Argument]:
    """Return `score`'s options, after checking that they work for each target language."""
    entries = node.as_mapping(("metrics", "lowercase", "tokenize")) if node else {}
    lowercase = "lowercase" in entries and entries["lowercase"].as_boolean()
    tokenize = entries["tokenize"].as_choice(TOKENIZERS) if "tokenize" in entries else None
    metrics = None
    if "metrics" in entries:
        metrics = [item.as_choice(METRIC_TITLES) for item in entries["metrics"].as_distinct_list()]
    for corpus in corpora:
        try:
            build_metrics(metrics, lowercase, tokenize, corpus.langs[1])
        except InputError as error:
            raise (node or corpus.node).make_error(str(error)) from None
    return [
        *format_option("metrics", metrics and ",".join(metrics)),
        *format_option("lowercase", lowercase),
        *format_option("tokenize", tokenize),
    ]
