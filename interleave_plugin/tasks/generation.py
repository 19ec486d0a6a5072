"""The generation side of the tasks: decoding flags, generators and interactive input."""

# ruff: noqa: RUF009
# No postponed annotations here: fairseq builds its parser from the fields' types.

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from interleave_plugin.corpus.source_encoding import SourceEncoder
from interleave_plugin.corpus.tagging import TAGGERS, TaggerOptions
from interleave_plugin.data.codec import Codec
from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.decoding.bleu_scorer import SCORER
from interleave_plugin.decoding.brevity_penalty import BrevityPenalty
from interleave_plugin.decoding.generator import Generator
from interleave_plugin.decoding.inference_model import get_decoding_dtype
from interleave_plugin.decoding.inputs import DecodingSpec
from interleave_plugin.decoding.length_limit import LengthLimit
from interleave_plugin.decoding.options import FORCE_MODES, SearchOptions
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import read_lines
from interleave_plugin.models.base import InterleaveModel
from interleave_plugin.models.transformer.model import InterleaveTransformer
from interleave_plugin.names import TRANSLATION
from interleave_plugin.tasks.flags import RootConfig, define_flag, format_flag
from interleave_plugin.tasks.interactive import InteractiveInput, get_interactive_module
from interleave_plugin.vocabulary.tags import LABEL_SETS

Sample = dict[str, Any]
TASK_NAMES: Any = ChoiceEnum([TRANSLATION, *LABEL_SETS])
_FORCE: Any = ChoiceEnum(list(FORCE_MODES))
_TAGGER: Any = ChoiceEnum(list(TAGGERS))
_DEFAULT_MAX_TOKENS = 12_000


@dataclass
class DecodingConfig(TranslationConfig):
    force: _FORCE = define_flag("none", "what the reference fixes while decoding")
    force_tags: Optional[str] = define_flag(
        None, "fairseq-interactive: a file with a line of tags for each input line"
    )
    unconstrained: bool = define_flag(False, "let the search emit malformed output, and count it")
    brevity_penalty: Optional[float] = define_flag(
        None, "the weight of a penalty for short output; in training, the checkpoint's default"
    )
    decode_task: TASK_NAMES = define_flag(TRANSLATION, "translate, or label with this label set")
    tagger: Optional[_TAGGER] = define_flag(
        None, "fairseq-interactive: the tagger (default: that of the training data)"
    )
    tagger_model: Optional[str] = define_flag(
        None, "fairseq-interactive: the tagger's name or directory"
    )
    pretokenized: bool = define_flag(
        False, "fairseq-interactive: spaces separate the input's words"
    )


class GenerationTask(TranslationTask):
    """The base class of both tasks: what `fairseq-generate` and `fairseq-interactive` call."""

    is_multitask = False
    default_brevity_penalty: Optional[BrevityPenalty] = None
    """From the training data or the checkpoint; None if the length ratio is unknown."""

    def __init__(self, cfg: DecodingConfig, dictionaries: TaskDictionaries) -> None:
        super().__init__(cfg, dictionaries.source, dictionaries.target)
        self.dictionaries, self.flags = dictionaries, RootConfig(cfg)
        self.decode_task = str(cfg.decode_task)
        self.tasks = [TRANSLATION]
        self._interactive = InteractiveInput()
        if self.decode_task != TRANSLATION and not self.is_multitask:
            raise InputError("--decode-task needs --task multitask_translation")

    def reject_decoding_flags(self) -> None:
        """Reject the flags that have no effect in `fairseq-train`."""
        names = ["force", "force_tags", "decode_task"] + ["unconstrained"] * (
            not self.cfg.eval_bleu
        )
        for name in names:
            if str(getattr(self.cfg, name)) != str(getattr(DecodingConfig, name)):
                raise InputError(
                    f"{format_flag(name)} is for decoding, and does nothing in training"
                )

    def reject_tagger_flags(self, reason: str) -> None:
        self.flags.reject_task_flags(
            ["tagger", "tagger_model", "pretokenized"], f"is not used: {reason}"
        )

    def configure_scoring(self) -> None:
        """Replace fairseq's default scorer, once the dictionaries say which symbols are tags."""
        if self.flags.get_choice("scoring") == "bleu":
            self.flags.set("scoring", {"_name": SCORER, "bleu_language": self.cfg.target_lang})

    def set_up_generate(self) -> None:
        """Adjust the config of `fairseq-generate` before it loads a split."""
        self.flags.reject_task_flags(
            ["force_tags"], "is for fairseq-interactive and interleave translate; see --force tags"
        )
        self._apply_shard_flags()
        if not self.dictionaries.is_untagged:
            self._increase_default_max_tokens()

    def _apply_shard_flags(self) -> None:
        """`fairseq-generate` accepts `--num-shards`, but shards by the distributed flags."""
        flags = self.flags
        if (shards := flags.get("dataset.num_shards") or 1) > 1:
            if not 0 <= flags.get("dataset.shard_id") < shards:
                raise InputError("--shard-id must be at least 0 and less than --num-shards")
            flags.set("distributed_training.distributed_world_size", shards)
            flags.set("distributed_training.distributed_rank", flags.get("dataset.shard_id"))

    def _increase_default_max_tokens(self) -> None:
        """The generator rebatches its input, and pads less with more sentences to sort."""
        flags = self.flags
        is_default = flags.get("dataset.max_tokens") == _DEFAULT_MAX_TOKENS and not flags.get(
            "dataset.batch_size"
        )
        is_unsharded = (flags.get("distributed_training.distributed_world_size") or 1) == 1
        if is_default and is_unsharded and not flags.get("generation.score_reference"):
            flags.set("dataset.max_tokens", 16 * _DEFAULT_MAX_TOKENS)

    def build_generator(self, models: Any, args: Any, **kwargs: Any) -> Any:
        generator = self._select_generator(models, args, **kwargs)
        if not self.datasets and (module := get_interactive_module()) is not None:
            self._set_up_interactive(module, generator)
        return generator

    def create_generator(
        self, models: Any, options: SearchOptions, task: str = TRANSLATION
    ) -> Generator:
        """Return this plugin's search for `task`, which is `mt` or a label set."""
        if task not in self.tasks:
            raise InputError(f"--decode-task {task}: this model has learnt {', '.join(self.tasks)}")
        target = self.tgt_dict if task == TRANSLATION else self.dictionaries.labels[task]
        spec = DecodingSpec(
            task,
            self.src_dict.vocabulary,
            target.vocabulary,
            LengthLimit.from_manifest(self.dictionaries.manifest),
            self.cfg.max_target_positions,
            self.cfg.left_pad_source,
            self._resolve_brevity_penalty(options, task),
        )
        return Generator(models, spec, options)

    def _resolve_brevity_penalty(
        self, options: SearchOptions, task: str
    ) -> Optional[BrevityPenalty]:
        default, weight = self.default_brevity_penalty, options.brevity_penalty
        if weight is None:
            applies = task == TRANSLATION and options.has_default_ranking
            is_enabled = default and default.weight and not self.cfg.unconstrained
            return default if applies and is_enabled else None
        if not weight:
            return None
        if task != TRANSLATION:
            raise InputError("--brevity-penalty does not apply to labels: each word gets one")
        if default is None:
            raise InputError(
                "--brevity-penalty: the checkpoint does not store its training data's length "
                "ratio; resume its training for one update with this plugin's task"
            )
        return default._replace(weight=weight)

    def _select_generator(self, models: Any, args: Any, **kwargs: Any) -> Any:
        """Return this plugin's search or, where that has nothing to add, fairseq's."""
        force, is_untagged = str(self.cfg.force), self.dictionaries.is_untagged
        plugin_models = [model for model in models if isinstance(model, InterleaveModel)]
        brevity_weight, default = self.cfg.brevity_penalty, self.default_brevity_penalty
        has_penalty = (default and default.weight) if brevity_weight is None else brevity_weight
        if is_untagged and not plugin_models and force == "none" and not has_penalty:
            return super().build_generator(models, args, **kwargs)
        if kwargs.get("prefix_allowed_tokens_fn") or kwargs.get("seq_gen_cls"):
            raise InputError("prefix_allowed_tokens_fn and seq_gen_cls are not supported with tags")
        try:
            options = SearchOptions.from_fairseq(args, force, self.cfg.unconstrained or is_untagged)
        except InputError:
            # Without tags, fairseq's own search can run our transformers, and has more options.
            is_transformer = all(isinstance(model, InterleaveTransformer) for model in models)
            has_fallback = is_transformer or (not plugin_models and force == "none")
            needs_plugin_search = self.cfg.compute_dtype == "int16" or brevity_weight
            if is_untagged and has_fallback and not needs_plugin_search:
                return super().build_generator(models, args, **kwargs)
            raise
        options = replace(options, brevity_penalty=brevity_weight)
        if getattr(args, "score_reference", False):
            if brevity_weight:
                raise InputError("--brevity-penalty cannot be combined with --score-reference")
            if force != "none" or options.print_alignment:
                raise InputError(
                    "--score-reference cannot be combined with --force or --print-alignment; "
                    "to align a reference, use --force words"
                )
            for model in plugin_models:
                model.compute_dtype = get_decoding_dtype(model.compute_dtype)
            return super().build_generator(models, args)
        if getattr(args, "prefix_size", 0) and self.cfg.left_pad_target:
            raise InputError("--prefix-size cannot be combined with --left-pad-target")
        return self.create_generator(models, options, self.decode_task)

    def _set_up_interactive(self, module: Any, generator: Any) -> None:
        """Take over the input of `module`, which is `fairseq_cli.interactive`."""
        module.buffered_read = self._interactive.read_buffers
        if str(self.flags.get("generation.print_alignment")) == "soft":
            raise InputError("--print-alignment soft needs fairseq-generate; use hard")
        if path := self.cfg.force_tags:
            if not isinstance(generator, Generator) or self.dictionaries.is_untagged:
                raise InputError("--force-tags needs a translation model with target tags")
            parser = generator.builder.create_tag_parser()
            self._interactive.forced_tags = parser.parse_lines(read_lines(path), path)
            self._interactive.validate_line_count(self.flags.get("interactive.input"))
        if not self.dictionaries.is_untagged:
            # Unlike `fairseq-generate`, it prints `S-` lines without passing them to the codec.
            self.src_dict.string = lambda tokens, *_: self.src_dict.vocabulary.decode_text(
                tokens.tolist()
            )

    @cached_property
    def source_encoder(self) -> Optional[SourceEncoder]:
        """For raw text; None unless the model was trained on prepared data."""
        if self.dictionaries.manifest is None:
            return None
        cfg = self.cfg
        options = TaggerOptions(
            cfg.tagger and str(cfg.tagger),
            cfg.tagger_model,
            cfg.pretokenized,
            cpu=bool(self.flags.get("common.cpu")),
        )
        return SourceEncoder(self.dictionaries.manifest, self.decode_task != TRANSLATION, options)

    def build_bpe(self, args: Any) -> Any:
        user_bpe = super().build_bpe(args)
        if self.dictionaries.is_untagged:
            return user_bpe
        return Codec(user_bpe, self.source_encoder, bool(self.flags.get("generation.constraints")))

    def get_interactive_tokens_and_lengths(self, lines: list[str], encode_fn: Any) -> Any:
        if self.source_encoder is None or not self.source_encoder.needs_words:
            self.reject_tagger_flags("this model's input needs no tagger")
        self._interactive.is_active = True
        if self.source_encoder is None:
            return super().get_interactive_tokens_and_lengths(lines, encode_fn)
        sources = self._interactive.encode_lines(lines, self.source_encoder)
        return sources, list(map(len, sources))

    def build_dataset_for_inference(self, *args: Any, **kwargs: Any) -> Any:
        dataset = super().build_dataset_for_inference(*args, **kwargs)
        if self._interactive.is_active:
            self._interactive.track_batches(dataset)
        return dataset

    def inference_step(self, generator: Any, models: Any, sample: Sample, **kwargs: Any) -> Any:
        label_set = None if self.decode_task == TRANSLATION else self.decode_task
        if self._interactive.is_active:
            self._interactive.complete_sample(sample, label_set)
        if label_set is not None and "word_indices" not in sample["net_input"]:
            raise InputError("to label from Python, use interleave_plugin.Translator")
        return super().inference_step(generator, models, sample, **kwargs)
