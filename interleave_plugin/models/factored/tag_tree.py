"""A hierarchical softmax over tag decisions, with one level per attribute."""

from __future__ import annotations

from collections import defaultdict
from itertools import accumulate, chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from interleave_plugin.models.factored.tag_embedding import FIRST_TAG, get_tag_attributes
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary

# Keeps `exp` finite. The clamped logits define the model, so it stays normalised.
# The gradient passes straight through the clamp.
_MAX_LOGIT = 40.0


class _Edge(NamedTuple):
    node: int
    """The index of the node that the edge leaves."""
    label: tuple[str, str]
    """An attribute and its value."""


class TagTree(nn.Module):
    """The root selects `CONTINUE_WORD`, `END_SENTENCE` or a POS; each node below, one attribute.

    A node has an edge for each value that leads to a tag seen in training. An edge's weight vector
    is its own plus one shared by all edges with that label, so rare tags learn from frequent ones.
    """

    edge_to_node: Tensor
    edge_to_label: Tensor

    def __init__(self, vocabulary: Vocabulary, input_dim: int) -> None:
        super().__init__()
        edges, paths = _build_tree(vocabulary)
        labels = {label: index for index, label in enumerate(list_edge_labels(vocabulary))}
        self.node_count = 1 + max(edge.node for edge in edges)
        edge_to_node = torch.tensor([edge.node for edge in edges])
        edge_to_label = torch.tensor([labels[edge.label] for edge in edges])
        self.register_buffer("edge_to_node", edge_to_node, persistent=False)
        self.register_buffer("edge_to_label", edge_to_label, persistent=False)

        # A log-probability is a sum of terms: the edges' logits, then the nodes' log-normalisers.
        terms = [[*path, *(len(edges) + edges[edge].node for edge in path)] for path in paths]
        self.sum_terms_by_decision = _GroupSum(terms)
        self.sum_decisions_by_term = _GroupSum(_invert_groups(terms))
        self.sum_edges_by_node = _GroupSum(_invert_groups([[edge.node] for edge in edges]))
        self.value_vectors = nn.Parameter(torch.randn(len(labels), input_dim) * input_dim**-0.5)
        self.edge_vectors = nn.Parameter(torch.zeros(len(edges), input_dim))
        self.edge_bias = nn.Parameter(torch.zeros(len(edges)))

    def compute_edge_weights(self) -> tuple[Tensor, Tensor]:
        """Return the weight (edges, input_dim) and the bias (edges,) of the edge logits."""
        shared_vectors = self.value_vectors.index_select(0, self.edge_to_label)
        return self.edge_vectors + shared_vectors, self.edge_bias

    def compute_log_probs(self, edge_logits: Tensor) -> Tensor:
        """Map logits (rows, edges) to fp32 log-probabilities (rows, decisions)."""
        return _TreeLogSoftmax.apply(edge_logits, self)


class _GroupSum(nn.Module):
    """Maps (members, rows) to (groups, rows) by summing the members of each group."""

    members: Tensor
    offsets: Tensor

    def __init__(self, groups: list[list[int]]) -> None:
        super().__init__()
        offsets = torch.tensor([0, *accumulate(map(len, groups[:-1]))])
        self.register_buffer("members", torch.tensor(list(chain(*groups))), persistent=False)
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.embedding_bag(self.members, inputs, self.offsets, mode="sum")


def _invert_groups(groups: list[list[int]]) -> list[list[int]]:
    """For each member, list the groups that contain it."""
    inverse: list[list[int]] = [[] for _ in range(1 + max(chain(*groups)))]
    for group_index, group in enumerate(groups):
        for member in group:
            inverse[member].append(group_index)
    return inverse


class _TreeLogSoftmax(torch.autograd.Function):
    """Works on transposed tensors, in which each sum over a group reads contiguous rows."""

    @staticmethod
    def forward(ctx: Any, edge_logits: Tensor, tree: TagTree) -> Tensor:
        row_count, edge_count = edge_logits.shape
        terms = edge_logits.new_empty(edge_count + tree.node_count, row_count, dtype=torch.float32)
        logits = terms[:edge_count].copy_(edge_logits.t().contiguous())
        ctx.tree, ctx.exp_logits = tree, logits.clamp_(-_MAX_LOGIT, _MAX_LOGIT).exp()
        ctx.normalizers = tree.sum_edges_by_node(ctx.exp_logits)
        torch.log(ctx.normalizers, out=terms[edge_count:]).neg_()
        return tree.sum_terms_by_decision(terms).t()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        tree, edge_count = ctx.tree, len(ctx.exp_logits)
        grad_terms = tree.sum_decisions_by_term(grad_output.t().contiguous())
        node_scales = grad_terms[edge_count:].div_(ctx.normalizers)
        edge_scales = node_scales.index_select(0, tree.edge_to_node)
        return grad_terms[:edge_count].addcmul_(edge_scales, ctx.exp_logits, value=-1).t(), None


def list_edge_labels(vocabulary: Vocabulary) -> list[tuple[str, str]]:
    """Return the attribute and value of each row of `TagTree.value_vectors`."""
    edges, _ = _build_tree(vocabulary)
    return sorted({edge.label for edge in edges})


def list_edge_paths(vocabulary: Vocabulary) -> list[tuple[tuple[str, str], ...]]:
    """For each row of `TagTree.edge_vectors`, return the labels from the root to that edge."""
    edges, paths = _build_tree(vocabulary)
    prefixes = {edge: path[:depth] for path in paths for depth, edge in enumerate(path, 1)}
    return [tuple(edges[edge].label for edge in prefixes[index]) for index in range(len(edges))]


def _build_tree(vocabulary: Vocabulary) -> tuple[list[_Edge], list[list[int]]]:
    """Return the edges, and each decision's edge indices from the root, breadth first."""
    decisions = [{"": f" {decision}"} for decision in range(FIRST_TAG)]
    decisions += map(get_tag_attributes, vocabulary.tags.values())
    attributes = sorted({name for decision in decisions for name in decision})
    edges: list[_Edge] = []
    paths: list[list[int]] = [[] for _ in decisions]
    queue = [list(range(len(decisions)))]
    for node, members in enumerate(queue):
        differing = (a for a in attributes if len({decisions[m].get(a) for m in members}) > 1)
        attribute = next(differing, None)
        children = defaultdict(list)
        for member in members:
            # Different symbols of an external dictionary may have the same attributes.
            value = str(member) if attribute is None else decisions[member].get(attribute, "")
            children[attribute or "", value].append(member)
        for label, child_members in children.items():
            for member in child_members:
                paths[member].append(len(edges))
            edges.append(_Edge(node, label))
            if len(child_members) > 1:
                queue.append(child_members)
    return edges, paths
