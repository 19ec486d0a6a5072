"""What the fork server does once, so that each of the hundreds of commands does not repeat it."""

import atexit
import gc
import importlib

# These come before fairseq, so that the plugin registers nothing: some commands run stock fairseq.
PLUGIN_MODULES = (
    *("cli.main", "corpus.prepare", "corpus.source_encoding", "analysis.scores"),
    *("analysis.accuracy.tables", "ops.kernels.program"),
)
LIBRARY_MODULES = ("fairseq.trainer", "torch._dynamo", "sacrebleu", "sentencex", "support.commands")


def build_config(arguments):
    from fairseq import options
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    args = options.parse_args_and_arch(options.get_training_parser(), arguments)
    return convert_namespace_to_omegaconf(args)


def warm_up():
    for name in PLUGIN_MODULES:
        importlib.import_module(f"interleave_plugin.{name}")
    importlib.import_module("interleave_plugin.cli.main").parse_arguments(["user-dir"])
    for name in LIBRARY_MODULES:
        importlib.import_module(name)
    # hydra's parser builds its tables during the first call.
    build_config(["DATA", "--arch", "transformer", "--max-tokens", "1"])
    # A collection in a fork would visit, and so copy, every page of the imported modules.
    gc.freeze()
    atexit.register(gc.unfreeze)


warm_up()
