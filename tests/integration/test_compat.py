"""The import hook, and the guards against code in a checkpoint."""

import argparse
import io
import os
import pickle
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import fairseq
import fairseq_cli.train
import numpy as np
import pytest
import torch
from fairseq import checkpoint_utils, options, utils
from fairseq.data import data_utils
from fairseq.dataclass import utils as config_utils
from fairseq.logging.meters import AverageMeter
from fairseq.tasks.translation import TranslationTask
from fairseq.trainer import Trainer
from omegaconf import DictConfig

import interleave_plugin
from interleave_compat import safe_eval, safe_loading

interleave_plugin.register()
LOADERS = pytest.mark.parametrize("load", [safe_loading.load, safe_loading.load_restricted])
FORMATS = pytest.mark.parametrize("zipped", [True, False])


class MkdirPayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def serialize(state, zipped=True):
    file = io.BytesIO()
    torch.save(state, file, _use_new_zipfile_serialization=zipped)
    return io.BytesIO(file.getvalue())


def test_the_hook_loads_nothing_for_other_programs():
    program = (
        "import dataclasses, json, sys; print(dataclasses._process_class.__module__, *sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    owner, *modules = output.split()
    heavy = ("interleave", "fairseq", "hydra", "numpy", "torch")
    assert [name for name in modules if name.startswith(heavy)] == ["interleave_compat"]
    assert owner == "dataclasses"


def test_names_injected_for_the_import_are_removed():
    program = (
        "import dataclasses, sys, torch\n"
        "def get_state(): return [vars(torch.jit).get('script'), sys.modules.get('typing.io'), "
        "vars(dataclasses).get('_MISSING_TYPE'), dataclasses._process_class]\n"
        "before = get_state(); import fairseq; print(get_state() == before)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"


def test_the_private_names_that_the_plugin_uses_exist():
    for name in ("_legacy_load", "_load", "_is_zipfile", "_open_zipfile_reader"):
        assert callable(getattr(torch.serialization, name))
    assert callable(torch._weights_only_unpickler.load)
    assert callable(Trainer._build_optimizer)
    assert callable(TranslationTask._inference_with_bleu)
    assert {"train", "should_stop_early", "validate_and_save"} <= vars(fairseq_cli.train).keys()


@pytest.mark.parametrize("count", [0, 5, 16, 21])
def test_batching_loses_no_sentence(count):
    """fairseq's main branch drops the last batch unless its size is a multiple of 8."""
    limits = {"max_sentences": 16, "required_batch_size_multiple": 8}
    batches = data_utils.batch_by_size(np.arange(count), lambda _: 1, **limits)
    assert [index for batch in batches for index in batch] == list(range(count))


def test_optional_flags_are_parsed_as_their_types():
    flags = ["bin", "--max-tokens", "12", "--path", "3", "--lenpen", "2"]
    parsed = options.parse_args_and_arch(options.get_generation_parser(), flags)
    assert (parsed.max_tokens, parsed.path, parsed.batch_size) == (12, "3", None)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems never forked by default")
@pytest.mark.parametrize(("chosen", "used"), [(None, "fork"), ("spawn", "spawn")])
def test_fairseq_forks_unless_the_program_chooses(chosen, used):
    choice = f"processes.set_start_method({chosen!r})" if chosen else ""
    program = f"import multiprocessing as processes\n{choice}\nimport fairseq\n"
    program += "print(processes.get_start_method())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"{used}\n"


@LOADERS
@FORMATS
def test_the_data_of_a_checkpoint_loads(load, zipped):
    state = {
        "args": argparse.Namespace(lr=[0.5], langs={"de"}),
        "model": torch.nn.Linear(2, 3).bfloat16().state_dict(),
        "metrics": [np.arange(4), np.float64(1.5), torch.tensor(2.0), torch.float16],
    }
    loaded = load(serialize(state, zipped))
    assert repr(loaded) == repr(state)


@LOADERS
@pytest.mark.parametrize("package", [b"numpy.core", b"numpy._core"])
def test_arrays_of_either_numpy_load(load, package):
    serialized = serialize([np.arange(3), np.int64(7)], zipped=False).getvalue()
    array, number = load(io.BytesIO(re.sub(rb"numpy\._?core", package, serialized)))
    assert (array.tolist(), number) == ([0, 1, 2], 7)


@LOADERS
def test_the_meters_of_an_early_fairseq_load(load):
    meter = AverageMeter()
    meter.update(3.0)
    serialized = serialize(meter, zipped=False).getvalue()
    assert load(io.BytesIO(serialized.replace(b"fairseq.logging.", b"fairseq."))).avg == 3.0


@LOADERS
@FORMATS
def test_a_pickled_call_is_rejected(load, zipped, tmp_path):
    with pytest.raises(pickle.UnpicklingError):
        load(serialize({"note": MkdirPayload(tmp_path / "ran")}, zipped))
    assert not (tmp_path / "ran").exists()


@LOADERS
def test_a_bare_pickle_is_rejected(load, tmp_path):
    with pytest.raises(pickle.UnpicklingError):
        load(io.BytesIO(pickle.dumps(MkdirPayload(tmp_path / "ran"), protocol=2)))
    assert not (tmp_path / "ran").exists()


@LOADERS
def test_a_tar_archive_is_not_unpacked(load, tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "old.pt", "w") as archive:
        archive.addfile(tarfile.TarInfo("storages"))
    monkeypatch.setattr(tarfile.TarFile, "extract", lambda *_, **__: pytest.fail("unpacked"))
    with pytest.raises((pickle.UnpicklingError, IndexError)):
        load(str(tmp_path / "old.pt"))


def test_torchscript_is_rejected():
    file = io.BytesIO()
    archive = torch._C.PyTorchFileWriter(file)
    records = {"data.pkl": b"\x80\x02c__torch__\nModel\n)\x81.", "constants.pkl": b"\x80\x02)."}
    for name, record in records.items():
        archive.write_record(name, record, len(record))
    archive.write_end_of_file()
    with pytest.raises(pickle.UnpicklingError, match="__torch__"):
        safe_loading.load_restricted(io.BytesIO(file.getvalue()))


def test_fairseq_loads_safely_whatever_the_default_of_torch(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save(MkdirPayload(tmp_path / "ran"), tmp_path / "bad.pt")
    with pytest.raises(pickle.UnpicklingError):
        checkpoint_utils.load_ema_from_checkpoint(str(tmp_path / "bad.pt"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("(0.9, 0.98)", (0.9, 0.98)),
        (" [(512, 3)] * 2 + [(1024 // 2, -1)]", [(512, 3), (512, 3), (512, -1)]),
        ("{'main': ('src', None)}", {"main": ("src", None)}),
        ("10000,50000", (10000, 50000)),
        ("True", True),
    ],
)
def test_safe_eval_are_evaluated(setting, value):
    assert safe_eval.evaluate_setting(setting) == value


@pytest.mark.parametrize("setting", ["print(1)", "().__class__", "[x for x in 'a']", "f'{1}'"])
def test_a_setting_that_is_code_is_rejected(setting):
    with pytest.raises(ValueError, match="plain data"):
        utils.eval_str_list(setting)


def test_a_setting_that_is_a_bool_already_gives_the_default():
    assert utils.eval_bool(False, default=True) is True


def test_every_eval_of_fairseq_is_guarded():
    root = Path(fairseq.__file__).parent
    module_names = [
        ".".join(path.relative_to(root.parent).with_suffix("").parts)
        for path in root.rglob("*.py")
        if "examples" not in path.relative_to(root).parts
        and b"eval(" in (source := path.read_bytes())
        and re.search(rb"(?<![.\w])(?<!def )eval\(", source)
    ]
    assert "fairseq.utils" in module_names
    assert all(sys.modules[name].eval is safe_eval.evaluate_setting for name in module_names)


@pytest.mark.parametrize(
    "flags",
    [
        "--arch transformer --optimizer adam --lr 0.1,0.2 --update-freq 2 --fp16",
        "--task interleaved_translation --criterion interleaved_cross_entropy --optimizer muon "
        "--arch interleave_rnn --lr-scheduler linear_decay --max-epoch 3 --dataset-impl mmap",
        "--task language_modeling --arch transformer_lm --tokens-per-sample 7",
    ],
)
def test_the_fast_compose_gives_stock_s_config(monkeypatch, flags):
    def build_config():
        args = options.parse_args_and_arch(options.get_training_parser(), ["DATA", *flags.split()])
        return repr(config_utils.convert_namespace_to_omegaconf(args))

    stock_copy = DictConfig.__deepcopy__
    actual = build_config()
    assert DictConfig.__deepcopy__ is stock_copy
    monkeypatch.setattr(config_utils, "compose", config_utils.compose.__wrapped__)
    assert actual == build_config()
