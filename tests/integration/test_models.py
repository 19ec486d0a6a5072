"""The packed forward pass against stock fairseq and against reference formulas."""

import copy

import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from support.model_builders import build_model, compute_gradients, configure_task, make_batch
from support.trained_models import ARCHITECTURES, RNN, TRANSFORMER, prepare
from torch.testing import assert_close
from torch.utils.data import DataLoader

from interleave_plugin.data.language_pair_dataset import FastLanguagePairDataset
from interleave_plugin.errors import InputError
from interleave_plugin.models.batch import HOST_INPUT_KEY
from interleave_plugin.models.factored.tag_embedding import END_SENTENCE
from interleave_plugin.ops.forward_context import ForwardContext
from interleave_plugin.vocabulary.special_symbols import EOS, PAD

FP32 = ["--compute-dtype", "fp32", "--dropout", 0]
FACTORED = ["--tag-decoder", "factored", "--tag-encoder", "factored"]
SIZES = (
    "--encoder-embed-dim 32 --encoder-ffn-embed-dim 48 --encoder-layers 2 --decoder-layers 2 "
    "--encoder-attention-heads 4 --decoder-attention-heads 2"
).split()


def compute_stock_loss(model, sample, smoothing):
    log_probs = model.get_normalized_probs(model(**sample["net_input"]), log_probs=True)
    return label_smoothed_nll_loss(log_probs, sample["target"], smoothing, PAD)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--encoder-normalize-before --decoder-normalize-before --share-all-embeddings",
        "--encoder-learned-pos --decoder-learned-pos --layernorm-embedding --activation-fn gelu "
        "--no-scale-embedding --decoder-embed-dim 16 --decoder-output-dim 24 --left-pad-source",
    ],
)
def test_loss_and_gradients_equal_stock_with_the_same_weights(tagged_data, flags):
    task, ours = build_model(
        tagged_data, "--arch", "interleave_transformer", *SIZES, *FP32, *flags.split()
    )
    stock_flags = ["--arch", "transformer", *SIZES, "--dropout", 0, *flags.split()]
    _, stock = build_model(tagged_data, *stock_flags, task="translation", seed=2)
    stock.load_state_dict(ours.state_dict(), strict=True)
    ours.load_state_dict(stock.state_dict(), strict=True)
    sample = make_batch(task, 40)
    assert sample["ntokens"] > 512, "the loss should take more than one chunk"

    losses = ours(**sample["net_input"], smoothing=0.1)
    loss, nll = compute_stock_loss(stock, sample, 0.1)
    assert_close((losses.loss, losses.nll), (loss, nll), rtol=1e-5, atol=0)
    assert_close(
        compute_gradients(ours, losses.loss), compute_gradients(stock, loss), rtol=1e-3, atol=2e-3
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("tags", [[], FACTORED])
def test_fused_loss_equals_that_of_the_logits(both_tagged_data, architecture, tags):
    task, model = build_model(both_tagged_data, *ARCHITECTURES[architecture], *FP32, *tags)
    sample = make_batch(task)
    is_token = sample["target"] != PAD
    logits = model(**sample["net_input"])[0][is_token]
    if tags:
        assert_close(logits.exp().sum(1), torch.ones(len(logits)))
    targets = sample["target"][is_token]
    nll = -logits.log_softmax(1).gather(1, targets[:, None])[:, 0]
    losses = model(**sample["net_input"], smoothing=0.0)
    is_tag = torch.tensor([task.tgt_dict[token].startswith("<") and token > 3 for token in targets])
    assert losses.tag_count == is_tag.sum()
    assert_close((losses.nll, losses.tag_nll), (nll.sum(), nll[is_tag].sum()))
    assert_close(
        compute_gradients(model, losses.loss),
        compute_gradients(model, nll.sum()),
        rtol=1e-3,
        atol=1e-3,
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("tags", [[], FACTORED])
def test_a_sentence_scores_the_same_alone(both_tagged_data, architecture, tags):
    task, model = build_model(both_tagged_data, *ARCHITECTURES[architecture], *FP32, *tags)
    together = model(**make_batch(task)["net_input"], smoothing=0.1).loss
    dataset = task.dataset("valid")
    alone = [dataset.collater([dataset[index]])["net_input"] for index in range(12)]
    assert_close(sum(model(**one, smoothing=0.1).loss for one in alone), together)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_bf16_and_half_weights_stay_close_to_fp32(both_tagged_data, architecture):
    task, model = build_model(both_tagged_data, *ARCHITECTURES[architecture], *FP32, *FACTORED)
    net_input = make_batch(task)["net_input"]
    fp32_loss = model(**net_input, smoothing=0.1).loss
    expected = torch.cat(
        [value.flatten() for value in compute_gradients(model, fp32_loss).values()]
    )
    half = copy.deepcopy(model).half() if architecture == "transformer" else None
    model.compute_dtype = "bf16"
    for other in filter(None, (model, half)):
        loss = other(**net_input, smoothing=0.1).loss
        actual = torch.cat(
            [value.flatten().float() for value in compute_gradients(other, loss).values()]
        )
        assert loss != fp32_loss
        assert_close(loss, fp32_loss, rtol=5e-3, atol=0)
        assert torch.cosine_similarity(actual, expected, 0) > 0.99


def test_recurrent_model_follows_the_papers_equations(tagged_data):
    task, model = build_model(tagged_data, *RNN, *FP32)
    sample = make_batch(task, 3)
    encoder, decoder, attention = model.encoder, model.decoder, model.decoder.attention
    nll = 0
    for source, target in zip(sample["net_input"]["src_tokens"], sample["target"]):
        embeddings = encoder.embed_tokens(source[source != PAD]) * 48**0.5
        rightward, leftward = (
            encoder.rightward(embeddings)[0],
            encoder.leftward(embeddings.flip(0))[0],
        )
        encoder_states = torch.cat([rightward, leftward.flip(0)], 1)
        state = decoder.initial(torch.cat([rightward[-1], leftward[-1]])).tanh()
        target = target[target != PAD]
        for previous, token in zip(target.roll(1), target):
            intermediate_state = decoder.first_gru(decoder.embed_tokens(previous) * 48**0.5, state)
            scores = attention.score(
                (attention.key(encoder_states) + attention.query(intermediate_state)).tanh()
            )
            context = scores[:, 0].softmax(0) @ encoder_states
            state = decoder.second_gru(context, intermediate_state)
            logits = decoder.output_projection(decoder.hidden(torch.cat([state, context])).tanh())
            nll = nll - logits.log_softmax(0)[token]
    loss = model(**sample["net_input"], smoothing=0.0).loss
    assert_close(loss, nll)
    assert_close(
        compute_gradients(model, loss), compute_gradients(model, nll), rtol=1e-3, atol=1e-4
    )


def test_presets_have_the_documented_sizes(tagged_data):
    _, tiny = build_model(tagged_data, "--arch", "interleave_transformer_tiny")
    layer = tiny.decoder.layers[3]
    assert (len(tiny.encoder.layers), len(tiny.decoder.layers)) == (4, 4)
    assert (layer.fc1.weight.shape, layer.self_attn.num_heads) == ((256, 128), 4)
    assert layer.normalize_before
    assert tiny.encoder.embed_tokens.weight is tiny.decoder.output_projection.weight
    _, rnn = build_model(tagged_data, "--arch", "interleave_rnn")
    assert (rnn.encoder.leftward.input_size, rnn.encoder.leftward.hidden_size) == (256, 256)
    assert (rnn.decoder.attention.key.out_features, rnn.decoder.second_gru.hidden_size) == (
        512,
        512,
    )


@pytest.mark.parametrize("rate", [0.1, 0.15, 0.5])
def test_dropout_has_the_rate_and_keeps_the_mean(rate):
    torch.manual_seed(1)
    context, ones = (
        ForwardContext(torch.float32, training=True),
        torch.ones(999, 333, requires_grad=True),
    )
    for dropped in (
        context.apply_dropout(ones, rate),
        context.apply_dropout_add(0 * ones.detach(), ones, rate),
    ):
        assert (dropped == 0).float().mean().item() == pytest.approx(rate, abs=0.004)
        assert dropped.mean().item() == pytest.approx(1, abs=0.008)
        assert_close(torch.autograd.grad(dropped.sum(), ones)[0], dropped)


def test_the_masks_of_one_pass_are_uncorrelated():
    torch.manual_seed(1)
    context, ones = ForwardContext(torch.float32, training=True), torch.ones(500, 128)
    masks = torch.stack([context.apply_dropout(ones, 0.3).flatten() for _ in range(24)])
    assert_close(torch.corrcoef(masks), torch.eye(24), rtol=0, atol=0.02)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--adaptive-softmax-cutoff 10", "--adaptive-softmax-cutoff"),
        ("--checkpoint-activations", "--checkpoint-activations"),
        ("--tag-encoder factored", "needs source tags"),
        ("--bf16", "--compute-dtype bf16"),
        ("--num-batch-buckets 4", "--num-batch-buckets"),
        ("--fp16 --compute-dtype bf16", "--fp16"),
    ],
)
def test_what_cannot_work_is_refused_by_name(tagged_data, flags, message):
    with pytest.raises(InputError, match=message):
        build_model(tagged_data, *TRANSFORMER, *flags.split())


def test_smoothing_leaves_eos_improbable_with_few_tags(corpus, tmp_path):
    data = prepare(corpus, tmp_path / "bin", "--target-tags", "dummy")
    task, model = build_model(data, *TRANSFORMER, *FP32, "--tag-decoder", "factored")
    net_input, bias = make_batch(task, 1)["net_input"], model.decoder.factored.tree.edge_bias
    # With p(EOS) near 0, the gradient of its logit is minus its total target probability.
    bias.data[END_SENTENCE] = -30
    smoothed, plain = (
        torch.autograd.grad(model(**net_input, smoothing=smoothing).loss, bias)[0][END_SENTENCE]
        for smoothing in (0.1, 0.0)
    )
    step_count = int((~model.is_tag[net_input["prev_output_tokens"]]).sum())
    assert plain.item() == pytest.approx(-1, abs=1e-4)
    assert -smoothed.item() == pytest.approx(1 - 0.002 + 0.001 * (step_count - 1), abs=1e-4)


def test_a_batch_of_empty_sentences_has_a_loss(both_tagged_data):
    _, model = build_model(both_tagged_data, *TRANSFORMER, *FP32, *FACTORED)
    empty = torch.tensor([[EOS], [EOS]])
    log_probs = model(empty, None, empty)[0]
    assert_close(model(empty, None, empty, smoothing=0.0).nll, -log_probs[:, 0, EOS].sum())


def test_attention_dropout_acts_only_in_training(tagged_data):
    task, model = build_model(tagged_data, *TRANSFORMER, *FP32, "--attention-dropout", 0.3)
    net_input = make_batch(task)["net_input"]
    _, plain = build_model(tagged_data, *TRANSFORMER, *FP32)
    expected, dropped = (one(**net_input, smoothing=0.1).loss for one in (plain, model))
    assert abs(dropped - expected) > 0.01
    assert_close(model.eval()(**net_input, smoothing=0.1).loss, expected)


def test_attention_dropout_has_the_gradient_of_finite_differences(tagged_data):
    task, model = build_model(tagged_data, *TRANSFORMER, *FP32, "--attention-dropout", 0.3)
    net_input = make_batch(task, 4)["net_input"]

    def compute_loss():
        torch.manual_seed(3)
        return model(**net_input, smoothing=0.1).loss

    gradients = compute_gradients(model, compute_loss())
    for name in ("encoder.layers.0.self_attn.v_proj", "decoder.layers.0.encoder_attn.k_proj"):
        gradient, weight = gradients[f"{name}.weight"], model.get_submodule(name).weight.data
        offset = 0.02 * gradient / gradient.norm()
        weight += offset
        higher_loss = compute_loss().item()
        weight -= 2 * offset
        lower_loss = compute_loss().item()
        weight += offset
        assert (higher_loss - lower_loss) / 0.04 == pytest.approx(gradient.norm().item(), rel=0.03)


def test_the_tag_tree_has_the_gradient_of_its_values(both_tagged_data):
    _, model = build_model(both_tagged_data, *TRANSFORMER, *FACTORED)
    tree = model.decoder.factored.tree
    logits = torch.randn(2, len(tree.edge_bias), requires_grad=True)
    with pytest.warns(UserWarning, match="double precision"):
        assert torch.autograd.gradcheck(tree.compute_log_probs, logits, eps=1e-2, atol=1e-3)


@pytest.mark.parametrize("left_pad_source", [False, True])
def test_training_batches_equal_fairseqs(both_tagged_data, left_pad_source):
    task, _ = configure_task(both_tagged_data, *TRANSFORMER)
    task.load_dataset("valid")
    stock = task.dataset("valid")
    stock.left_pad_source = left_pad_source
    ours = FastLanguagePairDataset.from_dataset(stock, stock.src, stock.tgt)
    in_memory = ours.load_into_memory()
    for indices in ([7], range(40), [3, 3, 30, 2]):
        samples = [stock[index] for index in indices]
        loader = DataLoader(in_memory, batch_sampler=[indices], collate_fn=in_memory.collater)
        for batch in (ours.collater(samples), *loader):
            assert batch.pop(HOST_INPUT_KEY).net_input is batch["net_input"]
            assert_close(batch, stock.collater(samples), rtol=0, atol=0)


def test_pairs_that_fairseq_does_not_shuffle_keep_their_order(both_tagged_data):
    task, _ = configure_task(both_tagged_data, *TRANSFORMER)
    task.load_dataset("test")
    stock = task.dataset("test")
    ours = FastLanguagePairDataset.from_dataset(stock, stock.src, stock.tgt)
    assert ours.ordered_indices().tolist() == stock.ordered_indices().tolist()
