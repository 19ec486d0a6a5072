"""Training and decoding on one GPU, beside stock fairseq with `--fp16`."""

from __future__ import annotations

from collections.abc import Iterator

from decoding import AS_STOCK, generate
from timing import INTERLEAVED, Measurement
from training import STOCK, STOCK_LSTM, TIED, train
from workspace import IWSLT14, TINY, Workspace

# Two epochs. The untimed ones capture our CUDA graphs, and select stock's kernels for each shape.
_UPDATE_COUNT = 128
_STOCK_MAX_TOKENS = (6_000, 12_000, 48_000)


def measure_training(workspace: Workspace) -> Iterator[Measurement]:
    data = workspace.select_corpus(IWSLT14).get_data_bin("none")
    stock_flags = {
        "interleave_transformer_tiny": TIED,
        "interleave_transformer_iwslt": [*STOCK, "--arch", "transformer_iwslt_de_en"],
        "interleave_rnn": [*STOCK, *STOCK_LSTM],
    }
    for architecture, flags in stock_flags.items():
        stock = train(workspace, data, _UPDATE_COUNT, *flags, "--fp16")
        ours = train(workspace, data, _UPDATE_COUNT, *INTERLEAVED, *TINY, "--arch", architecture)
        speeds = stock.tokens_per_second, ours.tokens_per_second
        yield Measurement(f"Training, `{architecture}`", "tokens/s", "stock, `--fp16`", *speeds)


def measure_decoding(workspace: Workspace) -> Iterator[Measurement]:
    workspace = workspace.select_corpus(IWSLT14)
    data, model = workspace.get_data_bin("none"), workspace.get_checkpoint("none")
    stock = max(
        generate(data, model, *AS_STOCK, "--fp16", "--max-tokens", max_tokens).sentences_per_second
        for max_tokens in _STOCK_MAX_TOKENS
    )
    for name, flags in {"fp32, the default": [], "`--fp16`": ["--fp16"]}.items():
        ours = generate(data, model, *INTERLEAVED, *flags).sentences_per_second
        baseline_name = "stock, `--fp16`, best batch size"
        yield Measurement(f"`fairseq-generate`, {name}", "sentences/s", baseline_name, stock, ours)
