"""Untrained models, built in this process from fairseq's own flags."""

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import interleave_plugin

interleave_plugin.register()
torch.set_num_threads(1)


def configure_task(data, *flags, task="interleaved_translation"):
    arguments = [data, "--task", task, *flags]
    parsed = options.parse_args_and_arch(options.get_training_parser(), list(map(str, arguments)))
    cfg = convert_namespace_to_omegaconf(parsed)
    return tasks.setup_task(cfg.task), cfg


def build_model(data, *flags, task="interleaved_translation", seed=1):
    fairseq_task, cfg = configure_task(data, *flags, task=task)
    torch.manual_seed(seed)
    return fairseq_task, fairseq_task.build_model(cfg.model)


def make_batch(task, count=12, split="valid"):
    task.load_dataset(split)
    dataset = task.dataset(split)
    return dataset.collater([dataset[index] for index in range(count)])


def list_sentences(side):
    return [side[index].tolist() for index in range(len(side))]


def compute_gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}


def load_weights(checkpoint):
    return torch.load(checkpoint, weights_only=True)["model"]
