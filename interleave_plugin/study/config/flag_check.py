"""Validate a system's training flags with fairseq's parser, before any job starts."""

from __future__ import annotations

import argparse
import re
from typing import Any, NoReturn

import interleave_plugin
from interleave_plugin.errors import InputError
from interleave_plugin.study.config.systems import SETTING_TO_FLAG, System
from interleave_plugin.study.config.yaml_nodes import YamlNode, find_close_match, format_suggestion

_STOPPING_CRITERIA = ("max_epoch", "max_update", "patience", "stop_time_hours", "stop_min_lr")


def validate_flags(system: System) -> None:
    args = _parse_flags(system)
    if not args.optimizer:
        raise system.node.make_error("train needs an optimizer, such as adam")
    if not (args.max_tokens or args.batch_size):
        raise system.node.make_error("train needs max-tokens or batch-size")
    if system.is_multitask:
        _validate_schedule(system, args)
    elif not (system.hours or any(vars(args)[name] > 0 for name in _STOPPING_CRITERIA)):
        raise system.node.make_error(
            "has no stopping criterion; set hours, max-epoch, max-update or patience"
        )
    if system.average:
        _validate_averaging(system, system.average, args)
    elif args.disable_validation:
        raise _make_flag_error(
            system, "disable-validation", "leaves no best checkpoint; give average"
        )


def _parse_flags(system: System) -> argparse.Namespace:
    from fairseq import options

    interleave_plugin.register()
    parser = options.get_training_parser()

    def raise_parser_error(message: str) -> NoReturn:
        match = re.match(r"argument (?:-\w/)?--([\w-]+)\S*: (.*)", message)
        if match is None:
            raise system.node.make_error(message)
        flag, message = match.groups()
        choices = parser._option_string_actions[f"--{flag}"].choices
        if choices and message.startswith("invalid choice"):
            text = _find_flag_node(system, flag).as_text()
            message = f"{text!r} is unknown; {format_suggestion(text, list(map(str, choices)))}"
        raise _make_flag_error(system, flag, message.replace("<lambda> ", ""))

    parser.error = raise_parser_error
    arguments = [
        argument if isinstance(argument, str) else "FILE"
        for argument in system.get_training_arguments()
    ]
    try:
        args, extra = options.parse_args_and_arch(parser, ["DATA", *arguments], parse_known=True)
    except InputError:
        raise
    except Exception as error:
        # fairseq evaluates some values as Python, so anything may be raised.
        raise system.node.make_error(
            f"fairseq cannot parse a value under train ({error})"
        ) from None
    _validate_flag_names(system, parser._option_string_actions)
    if extra:
        raise system.node.make_error(f"fairseq does not accept {' '.join(extra)}")
    return args


def _validate_flag_names(system: System, actions: dict[str, Any]) -> None:
    known = [flag.lstrip("-") for flag in actions if flag.startswith("--")]
    for name, flag in system.flags.items():
        if name not in known:
            message = f"{system.name} has no such training flag, with {system.arch}"
            hint = find_close_match(name, known) or "move it to the systems that take it"
            raise _make_flag_error(system, name, f"{message}; {hint}")
        if actions[f"--{name}"].nargs == 0 and not isinstance(flag.setting, bool):
            raise _make_flag_error(system, name, "needs true or false")


def _validate_schedule(system: System, args: argparse.Namespace) -> None:
    if args.patience > 0:
        message = f"conflicts with the schedule of {system.name}; use restart-patience"
        raise _make_flag_error(system, "patience", message)
    if args.adapt_after and system.schedule != "adapted":
        raise _make_flag_error(
            system, "adapt-after", f"needs schedule: adapted, which {system.name} lacks"
        )


def _validate_averaging(system: System, count: int, args: argparse.Namespace) -> None:
    if args.no_epoch_checkpoints:
        raise _make_flag_error(system, "no-epoch-checkpoints", "leaves nothing for average")
    saved_count = args.max_epoch // max(args.save_interval, 1)
    for flag, checkpoint_count in (
        ("keep-last-epochs", args.keep_last_epochs),
        ("max-epoch", saved_count),
    ):
        if 0 < checkpoint_count < count:
            raise system.config["average"].make_error(
                f"{flag} leaves {system.name} only {checkpoint_count} checkpoints"
            )


def _find_flag_node(system: System, flag: str) -> YamlNode:
    for key, name in SETTING_TO_FLAG.items():
        if name == flag and key in system.config:
            return system.config[key]
    return (system.flags[flag].node if flag in system.flags else None) or system.node


def _make_flag_error(system: System, flag: str, message: str) -> InputError:
    return _find_flag_node(system, flag).make_error(message)
