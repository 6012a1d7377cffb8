"""Get a prompt's answers, by generating them or by ranking a closed set."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch.nn.functional import cross_entropy

from promptgraft.backbones.protocol import Backbone, Decoding, Query, require_finite
from promptgraft.data.encoding import Encoded, Encoder, Tokens
from promptgraft.progress import progress_bar
from promptgraft.tuning.recipe import Recipe

_Result = TypeVar("_Result")


def token_losses(
    backbone: Backbone,
    queries: Sequence[Query],
    answers: Sequence[Sequence[Tokens]],
    dropout: bool = False,
) -> torch.Tensor:
    """The negative log-likelihood of every answer token: [tokens]."""
    return losses_of(backbone.answer_logits(queries, answers, dropout), answers)


def losses_of(logits: torch.Tensor, answers: Sequence[Sequence[Tokens]]) -> torch.Tensor:
    targets = torch.tensor([token for group in answers for answer in group for token in answer])
    return cross_entropy(logits, targets.to(logits.device, non_blocking=True), reduction="none")


def mean_loss(backbone: Backbone, prompt: torch.Tensor, rows: Sequence[Encoded]) -> float:
    return sum(row_losses(backbone, prompt, rows)) / sum(row.target_tokens for row in rows)


def row_losses(backbone: Backbone, prompt: torch.Tensor, rows: Sequence[Encoded]) -> list[float]:
    """Each row's loss, summed over its answer's tokens."""
    pairs = [pair for row in rows for pair in row.pairs]
    inputs, targets = [pair.input for pair in pairs], [[pair.target] for pair in pairs]
    losses = iter(_answer_losses(backbone, prompt, inputs, targets))
    return [sum(next(losses)[0] for _ in row.pairs) for row in rows]


def generate_answers(
    backbone: Backbone, prompt: torch.Tensor, rows: Sequence[Encoded], recipe: Recipe, length: int
) -> list[str]:
    # The paper counts the decoder's start token in its 20, which leaves 19 new ones.
    decoding = Decoding(length - 1, recipe.beams, recipe.length_penalty, recipe.no_repeat_ngram)
    answers = _in_batches(
        backbone,
        prompt,
        [row.input for row in rows],
        recipe.beams,
        recipe.beams,
        lambda _, queries: backbone.generate(queries, decoding),
    )
    return [backbone.tokenizer.decode(tokens, tidy=recipe.tidy_spaces) for tokens in answers]


def rank_answers(
    backbone: Backbone,
    prompt: torch.Tensor,
    rows: Sequence[Encoded],
    options: Sequence[Sequence[str]],
    encoder: Encoder,
) -> list[str]:
    """Each row's likeliest option, by the probability of its whole text and end token."""
    if encoder.verdicts:
        return _judge_options(backbone, prompt, rows, encoder.verdicts)
    texts = list({text for group in options for text in group})
    tokens = dict(zip(texts, map(encoder.cut_answer, encoder.answer_tokens(texts)), strict=True))
    groups = [[tokens[text] for text in group] for group in options]
    losses = _answer_losses(backbone, prompt, [row.input for row in rows], groups)
    require_finite(torch.tensor([[sum(totals)] for totals in losses]))
    # Options with the same tokens tie. Rounding must not pick among them.
    return [
        names[group.index(group[totals.index(min(totals))])]
        for names, group, totals in zip(options, groups, losses, strict=True)
    ]


def _judge_options(
    backbone: Backbone, prompt: torch.Tensor, rows: Sequence[Encoded], verdicts: Sequence[Tokens]
) -> list[str]:
    """Each row's option whose own input gives the best odds of "right" against "wrong"."""
    # Each distinct input runs once, so options with the same tokens tie exactly.
    inputs = list(dict.fromkeys(pair.input for row in rows for pair in row.pairs))
    losses = _answer_losses(backbone, prompt, inputs, [verdicts] * len(inputs))
    odds = {tokens: wrong - right for tokens, (right, wrong) in zip(inputs, losses, strict=True)}
    require_finite(torch.tensor(list(odds.values()))[:, None])
    own = ([odds[pair.input] for pair in row.pairs] for row in rows)
    return [row.example.choices[o.index(max(o))] for row, o in zip(rows, own, strict=True)]


@torch.no_grad()
def _answer_losses(
    backbone: Backbone,
    prompt: torch.Tensor,
    inputs: Sequence[Tokens],
    groups: Sequence[Sequence[Tokens]],
) -> list[list[float]]:
    def of_batch(batch: list[int], queries: list[Query]) -> list[list[float]]:
        own = [groups[index] for index in batch]
        losses = token_losses(backbone, queries, own).cpu()
        per_answer = iter(losses.split([len(answer) for group in own for answer in group]))
        return [[float(next(per_answer).sum()) for _ in group] for group in own]

    logit_rows = _typical([sum(map(len, group)) for group in groups])
    return _in_batches(backbone, prompt, inputs, max(map(len, groups)), logit_rows, of_batch)


def _in_batches(
    backbone: Backbone,
    prompt: torch.Tensor,
    inputs: Sequence[Tokens],
    answers: int,
    logit_rows: int,
    work: Callable[[list[int], list[Query]], Sequence[_Result]],
) -> list[_Result]:
    """Each input's result, from batches of like length. The longest run first, so that a lack of
    memory shows at once; the batches then shrink."""
    prompt = prompt.to(backbone.device)
    order = sorted(range(len(inputs)), key=lambda index: -len(inputs[index]))
    results: dict[int, _Result] = {}
    most = len(inputs)
    with progress_bar("scoring", len(inputs)) as advance:
        while (done := len(results)) < len(order):
            longest = len(prompt) + len(inputs[order[done]])
            batch = order[
                done : done + max(1, min(most, backbone.batch_rows(longest, answers, logit_rows)))
            ]
            try:
                found = work(batch, [Query(prompt, inputs[index]) for index in batch])
            except torch.OutOfMemoryError:
                if not (most := len(batch) // 2):
                    raise
                continue
            results.update(zip(batch, found, strict=True))
            advance(len(batch))
    return [results[index] for index in range(len(inputs))]


def _typical(counts: Sequence[int]) -> int:
    """Twice the mean. Sizing every batch for the one longest answer would make them all tiny."""
    return min(max(counts), 2 * sum(counts) // len(counts))
