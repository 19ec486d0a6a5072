"""Several tasks in one model: what they share, their batches, and what they learn."""

import re
from collections import Counter

import pytest
import torch
from support.commands import generate, get_error_message, get_plugin_flags, run, run_unchecked
from support.model_builders import build_model, compute_gradients
from support.trained_models import ARCHITECTURES, TRANSFORMER, get_training_flags, train

from interleave_plugin.corpus.formats.entities import read_entities
from interleave_plugin.decoding.inputs import unpack_sample
from interleave_plugin.decoding.options import SearchOptions
from interleave_plugin.models.sharing import SHARING_LEVELS
from interleave_plugin.tasks.forced_analysis import measure_accuracy

TASKS = ("mt", "msd", "ner")
TWO_EPOCHS = (
    "--optimizer muon --lr-scheduler linear_decay --warmup-updates 20 --max-epoch 2 "
    "--validate-interval 2 --save-interval 2 --task-weights msd=0.4,ner=0.3"
).split()


def build_multitask(data, *flags):
    return build_model(data, *flags, task="multitask_translation")


def list_batches(task, epoch=1):
    task.load_dataset("train", epoch=epoch)
    iterator = task.get_batch_iterator(task.dataset("train"), max_tokens=800, epoch=epoch)
    return list(iterator.next_epoch_itr())


def get_task_name(sample):
    return sample["net_input"].get("task", "mt")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("sharing", SHARING_LEVELS)
def test_which_parameters_are_shared(tagged_data, architecture, sharing):
    task, model = build_multitask(tagged_data, *ARCHITECTURES[architecture], "--sharing", sharing)
    task.load_dataset("valid", epoch=1)
    with_gradient = {}
    for name, part in task.dataset("valid").parts.items():
        net_input = part.collater([part[0], part[1]])["net_input"]
        with_gradient[name] = set(compute_gradients(model, model(**net_input, smoothing=0.1).loss))

    def is_shared(name):
        is_attention = ".encoder_attn." in name or name.startswith("decoder.attention.")
        is_task_specific = name.startswith(("decoder.embed_tokens", "decoder.output_projection"))
        in_decoder = {"attention": is_attention, "decoder": not is_task_specific}.get(
            sharing, False
        )
        return sharing != "none" and (name.startswith("encoder.") or in_decoder)

    shared = set(filter(is_shared, with_gradient["mt"]))
    assert (
        with_gradient["mt"] & with_gradient["msd"]
        == with_gradient["mt"] & with_gradient["ner"]
        == shared
    )
    assert with_gradient["msd"] & with_gradient["ner"] == shared
    assert set().union(*with_gradient.values()) == dict(model.named_parameters()).keys()


def test_batches_hold_one_task_in_proportion_or_by_weight(tagged_data):
    samples = list_batches(build_multitask(tagged_data, *TRANSFORMER)[0])
    seen = {name: [] for name in TASKS}
    for sample in samples:
        seen[get_task_name(sample)] += sample["id"].tolist()
    assert all(sorted(ids) == list(range(2000)) for ids in seen.values())
    assert len(set(map(get_task_name, samples[:20]))) == 3

    task, _ = build_multitask(tagged_data, *TRANSFORMER, "--task-weights", "mt=2,ner=0.5")
    two_epochs = list_batches(task) + list_batches(task, epoch=2)
    plain, weighted = Counter(map(get_task_name, samples)), Counter(map(get_task_name, two_epochs))
    assert (weighted["mt"], weighted["msd"]) == (4 * plain["mt"], 2 * plain["msd"])
    assert weighted["ner"] == pytest.approx(plain["ner"], abs=1)
    entities = {
        n for sample in two_epochs if get_task_name(sample) == "ner" for n in sample["id"].tolist()
    }
    assert len(entities) > 1850


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_an_untrained_labeller_gives_one_valid_label_a_word(tagged_data, corpus, architecture):
    task, model = build_multitask(tagged_data, *ARCHITECTURES[architecture])
    dataset = task.task_dataset("test", "ner")
    sample = dataset.collater([dataset[index] for index in range(len(dataset))])
    inputs = unpack_sample({**sample, "target": None})
    results = task.create_generator([model], SearchOptions(beam=3, nbest=3), "ner").search(inputs)
    sentences = list(read_entities(corpus / "entities.test.tsv"))
    for index, hypotheses in zip(sample["id"].tolist(), results):
        for hypothesis in hypotheses:
            labels = task.dictionaries.labels["ner"].string(hypothesis.tokens).split()
            assert len(labels) == len(sentences[index].words)
            for previous, label in zip(["O", *labels], labels):
                assert not label.startswith("I-") or previous[2:] == label[2:]


@pytest.fixture(scope="module")
def get_trained_system(tagged_data, tmp_path_factory):
    systems = {}

    def get_system(architecture, sharing):
        if (architecture, sharing) not in systems:
            flags = [*ARCHITECTURES[architecture], "--sharing", sharing, *TWO_EPOCHS]
            flags += ["--lr", {"transformer": 0.01, "rnn": 0.03}[architecture]]
            # One level also shows that the factored decoder fits in.
            flags += ["--tag-decoder", "factored"] * (sharing == "attention")
            directory = tmp_path_factory.mktemp("multitask")
            systems[architecture, sharing] = train(tagged_data, directory, *flags, task="multitask")
        return systems[architecture, sharing]

    return get_system


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("sharing", SHARING_LEVELS)
def test_each_task_is_learnt(get_trained_system, architecture, sharing):
    system = get_trained_system(architecture, sharing)
    result = measure_accuracy(system.data, system.checkpoint)
    # Measured at two sharing levels each: accuracy 96 to 99, error rate under 0.3, and F1 100.
    assert result["force_tags"]["all"]["accuracy"] > {"transformer": 92, "rnn": 80}[architecture]
    assert result["labels"]["msd"]["error_rate"] < 3
    assert result["labels"]["ner"]["f1"] > {"transformer": 90, "rnn": 70}[architecture]
    assert all(f"valid_{name}_loss" in system.log for name in TASKS)


def test_every_interface_labels_alike(get_trained_system, corpus, tmp_path):
    data, checkpoint, _ = get_trained_system("transformer", "encoder")
    flags = ["--decode-task", "ner", "--compute-dtype", "fp32"]
    result = generate(data, checkpoint, *flags, task="multitask")
    sentences = list(read_entities(corpus / "entities.test.tsv"))
    assert result.lines("S") == [sentence.text for sentence in sentences]
    assert result.lines("T") == [
        " ".join(word.entity for word in sentence.words) for sentence in sentences
    ]

    flags.append("--pretokenized")
    text = "".join(" ".join(word.form for word in one.words) + "\n" for one in sentences) + "\n"
    by_translate = run("interleave", "translate", checkpoint, *flags, stdin=text).out
    assert by_translate.splitlines() == [*result.lines("D"), ""]
    flags += [
        *get_plugin_flags("multitask"),
        "--path",
        checkpoint,
        "--buffer-size",
        99,
        "--batch-size",
        9,
    ]
    interactive = run("fairseq-interactive", tmp_path, *flags, stdin=text)
    assert interactive.lines("D") == [*result.lines("D"), ""]
    assert generate(data, checkpoint).lines("H") == generate(
        data, checkpoint, task="multitask"
    ).lines("H")


def test_a_single_task_tagger_does_not_pretend_to_translate(tagged_data, tmp_path):
    flags = [*TRANSFORMER, "--tasks", "ner", "--max-update", 2]
    system = train(tagged_data, tmp_path, *flags, task="multitask")
    assert "valid_mt_loss" not in system.log
    assert measure_accuracy(*system[:2]).keys() == {"sentences", "unseen_tags", "labels"}
    assert "has learnt ner" in get_error_message(
        run_unchecked("interleave", "translate", system.checkpoint)
    )
    assert not any("msd" in name for name in torch.load(system.checkpoint)["model"])


@pytest.mark.parametrize(
    "flags",
    [
        "--tasks mt,xpos",
        "--task-weights mt=0",
        "--task-weights pos=1",
        "--main-task ner",
        "--patience 3",
        "--restart-patience 0",
        "--criterion interleaved_cross_entropy",
    ],
)
def test_flags_that_cannot_work_are_rejected_by_name(tagged_data, tmp_path, flags):
    arguments = get_training_flags(
        tagged_data, tmp_path, *TRANSFORMER, *flags.split(), task="multitask"
    )
    assert flags.split()[0] in get_error_message(
        run_unchecked("fairseq-train", *arguments, "--max-update", 1)
    )


def test_eval_bleu_counts_only_translations(tagged_data, tmp_path):
    flags = ["--eval-bleu", "--eval-bleu-args", '{"beam": 1}', "--compute-dtype", "fp32"]
    flags += ["--max-epoch", 1, "--task-weights", "msd=0.1,ner=0.1"]
    system = train(tagged_data, tmp_path, *TRANSFORMER, *flags, task="multitask")
    flags = ["--beam", 1, "--gen-subset", "valid", "--compute-dtype", "fp32"]
    bleu = generate(*system[:2], *flags, task="multitask").bleu
    assert bleu > 0
    assert float(re.search(r'"valid_bleu": "([\d.]+)', system.log)[1]) == pytest.approx(
        bleu, abs=0.011
    )
