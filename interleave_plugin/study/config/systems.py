"""A system's settings: the study's, overridden by its group's, overridden by its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from interleave_plugin.corpus.prepare_options import DEFAULT_VOCAB_SIZE, MAX_VOCAB_SIZE
from interleave_plugin.study.config.corpora import PathResolver
from interleave_plugin.study.config.training_flags import Flag, merge_flags, normalize_flag_name
from interleave_plugin.study.config.yaml_nodes import YamlNode
from interleave_plugin.study.planning.jobs import Argument, format_option
from interleave_plugin.study.recipe import DEFAULT_ARCHITECTURE, Recipe
from interleave_plugin.vocabulary.tags import LABEL_SETS, NO_TAGS, TAG_SCHEMES

ConfigLayer = Mapping[str, YamlNode]

# Setting one flag of a group removes the recipe's value for the others.
_ALTERNATIVE_FLAGS = ({"batch-size", "max-sentences", "max-tokens"}, {"max-epoch", "max-update"})
_MAX_UPSAMPLE = 100


def _read_hours(node: YamlNode) -> float:
    if (hours := node.as_float()) <= 0:
        raise node.make_error(f"needs a positive number, not {node.as_text()}")
    return hours


# The choices of `arch`, `sharing` and the like are validated by fairseq's parser.
_READERS: dict[str, Callable[[YamlNode], Any]] = {
    "source_tags": lambda node: node.as_choice(TAG_SCHEMES),
    "target_tags": lambda node: node.as_choice(TAG_SCHEMES),
    "vocab_size": lambda node: node.as_integer(maximum=MAX_VOCAB_SIZE),
    "arch": YamlNode.as_text,
    "tag_encoder": YamlNode.as_text,
    "tag_decoder": YamlNode.as_text,
    "aux": lambda node: sorted(item.as_choice(LABEL_SETS) for item in node.as_distinct_list()),
    "translation": YamlNode.as_boolean,
    "back_translation": YamlNode.as_boolean,
    "upsample": lambda node: node.as_integer(maximum=_MAX_UPSAMPLE),
    "sharing": YamlNode.as_text,
    "schedule": YamlNode.as_text,
    "seeds": lambda node: [item.as_integer(minimum=0) for item in node.as_distinct_list()],
    "hours": _read_hours,
    "average": YamlNode.as_integer,
    "beam": YamlNode.as_integer,
    "lenpen": YamlNode.as_float,
}
SETTINGS = (*_READERS, "train")
# The reverse model of back-translation takes these from the top of the file.
_INHERITED_REVERSE_SETTINGS = ("vocab_size", "arch", "hours", "average", "beam", "lenpen", "train")
_REVERSE_SETTINGS = (
    *_INHERITED_REVERSE_SETTINGS,
    *("source_tags", "target_tags", "tag_encoder", "tag_decoder", "schedule"),
)
SETTING_TO_FLAG = {
    "arch": "arch",
    "tag_encoder": "tag-encoder",
    "tag_decoder": "tag-decoder",
    "sharing": "sharing",
    "schedule": "train-schedule",
}


@dataclass(frozen=True)
class System:
    name: str
    node: YamlNode
    config: ConfigLayer
    flags: Mapping[str, Flag]
    explicit_flags: frozenset[str]
    """The flags that the study file names under `train`, disabled ones included."""
    source_tags: str = NO_TAGS
    target_tags: str = NO_TAGS
    vocab_size: int = DEFAULT_VOCAB_SIZE
    arch: str = DEFAULT_ARCHITECTURE
    tag_encoder: str | None = None
    tag_decoder: str | None = None
    aux: Sequence[str] = ()
    translation: bool = True
    """False trains on the `aux` label sets alone."""
    back_translation: bool = False
    upsample: int | None = None
    """How often each real pair is repeated among the back-translations; None chooses by size."""
    sharing: str | None = None
    schedule: str | None = None
    seeds: Sequence[int] = (1,)
    hours: float | None = None
    average: int | None = None
    beam: int = 5
    lenpen: float = 1.0

    @property
    def schemes(self) -> tuple[str, str]:
        return self.source_tags, self.target_tags

    @property
    def is_multitask(self) -> bool:
        """A schedule alone gives a single-task baseline the same restarts as multi-task systems."""
        return bool(self.aux or self.schedule)

    @property
    def uses_recipe(self) -> bool:
        return "optimizer" not in self.explicit_flags

    def apply_recipe(self, recipe: Recipe) -> System:
        """Return this system with `recipe`'s values for whatever the study file does not set."""
        overridden = set(self.explicit_flags)
        for names in _ALTERNATIVE_FLAGS:
            if any(map(self.get_flag_value, names)):
                overridden |= names
        defaults = {n: Flag(value) for n, value in recipe.flags.items() if n not in overridden}
        return replace(
            self,
            flags=dict(sorted({**self.flags, **defaults}.items())),
            vocab_size=self.vocab_size if "vocab_size" in self.config else recipe.vocab_size,
            arch=self.arch if "arch" in self.config else recipe.architecture,
        )

    def estimate_relative_cost(self) -> int:
        """Rank systems by their time per update: interleaved tags lengthen the sequences."""
        cost = 0
        for scheme, layout, weight in (
            (self.source_tags, self.tag_encoder, 1),
            (self.target_tags, self.tag_decoder, 2),
        ):
            if TAG_SCHEMES[scheme].has_tags:
                side_cost = 2 if layout == "factored" else 10
                cost += weight * (side_cost + (not TAG_SCHEMES[scheme].is_control))
        return cost

    def get_flag_value(self, flag: str) -> object:
        return self.flags[flag].setting if flag in self.flags else False

    def get_training_arguments(self) -> list[Argument]:
        task_prefix = "multitask" if self.is_multitask else "interleaved"
        settings = {
            "task": f"{task_prefix}_translation",
            "criterion": f"{task_prefix}_cross_entropy",
            "arch": self.arch,
            "tag-encoder": self.tag_encoder,
            "tag-decoder": self.tag_decoder,
            "sharing": self.sharing,
            "train-schedule": self.schedule,
            "tasks": None if self.translation else ",".join(self.aux),
            **{name: flag.setting for name, flag in self.flags.items()},
        }
        return [
            argument
            for name, setting in settings.items()
            for argument in format_option(name, setting)
        ]


def read_system(
    node: YamlNode, parent_layers: Sequence[ConfigLayer], resolve_path: PathResolver
) -> System:
    layers = [*parent_layers, node.as_mapping(SETTINGS)]
    config: dict[str, YamlNode] = {}
    settings: dict[str, Any] = {}
    for layer in layers:
        for key in filter(layer.__contains__, _READERS):
            if layer[key].is_null:
                config.pop(key, None)
                settings.pop(key, None)
            else:
                config[key], settings[key] = layer[key], _READERS[key](layer[key])
    train_nodes = [layer["train"] for layer in layers if "train" in layer]
    flags = merge_flags(train_nodes, resolve_path)
    names = (normalize_flag_name(key) for train in train_nodes for key in train.as_mapping())
    system = System(node.key, node, config, flags, frozenset(names), **settings)
    _reject_conflicts(system)
    return system


def read_reverse_system(
    node: YamlNode, study_layer: ConfigLayer, resolve_path: PathResolver
) -> System:
    """Parse `reverse_model`, whose defaults are those of `study_layer` without the annotation."""
    node.as_mapping(_REVERSE_SETTINGS)
    inherited = {key: study_layer[key] for key in _INHERITED_REVERSE_SETTINGS if key in study_layer}
    return read_system(node, [inherited], resolve_path)


def _reject_conflicts(system: System) -> None:
    for key, layout, side, scheme in (
        ("tag_encoder", system.tag_encoder, "source_tags", system.source_tags),
        ("tag_decoder", system.tag_decoder, "target_tags", system.target_tags),
    ):
        if layout == "factored" and not TAG_SCHEMES[scheme].has_tags:
            raise system.config[key].make_error(
                f"factored needs {side}, and {system.name} has none"
            )
    if not system.translation and (not system.aux or TAG_SCHEMES[system.target_tags].has_tags):
        raise system.config["translation"].make_error("false needs aux, and no target_tags")
    if system.back_translation and not system.translation:
        raise system.config["back_translation"].make_error(f"{system.name} does not translate")
    if system.upsample and not system.back_translation:
        message = f"needs back_translation, which {system.name} lacks"
        raise system.config["upsample"].make_error(message)
    if system.sharing and not system.aux:
        raise system.config["sharing"].make_error(f"needs aux, and {system.name} has none")
    if system.schedule == "adapted" and not system.aux:
        raise system.config["schedule"].make_error(f"adapted needs aux, and {system.name} has none")
