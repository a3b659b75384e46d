"""Letting the target answer, and scoring a draft on those answers.

Only one model is in memory at a time, and logits exist for a few positions at a time.
"""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from draftdock.estimate.examples import Example, Samples, Score
from draftdock.estimate.rules import NOT_FINITE
from draftdock.estimate.settings import Settings
from draftdock.system.progress import Progress

if TYPE_CHECKING:
    from torch import Tensor

PREFILL_CHUNK = 256  # positions in one forward pass over prompts
SCORE_CHUNK = 32  # positions whose logits exist at once, for each row of a batch
BATCH_TOKENS = 16384  # bounds a batch's KV cache; a longer example runs alone
DRAWS = 128  # tokens that stand for the target's distribution at one position


def batches(examples: Sequence[Example], size: int) -> Iterator[list[int]]:
    """The indices of examples of similar length, so that little is padding."""
    batch: list[int] = []
    for index in sorted(range(len(examples)), key=lambda i: len(examples[i].context)):
        grown = [examples[i] for i in (*batch, index)]
        if batch and (len(grown) > size or len(grown) * width(grown) > BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def width(batch: Sequence[Example]) -> int:
    """The positions in each row of a batch, padding included."""
    return max(len(e.context) for e in batch) + max(len(e.answer) or e.budget for e in batch)


class _Reader:
    """Feeds a batch through a model piece by piece, keeping its KV cache.

    Contexts are padded on the left, so that all answers start in the same column.
    """

    def __init__(self, network: Any, subject: str, vocabulary: int, batch: Sequence[Example]):
        import torch

        self.network, self.subject, self.vocabulary = network, subject, vocabulary
        # transformers renamed this argument, and the output's field, during version 5.
        accepted = inspect.signature(network.forward).parameters
        self.cache_name = "cache" if "cache" in accepted else "past_key_values"
        self.cache: Any = None
        longest = max(len(example.context) for example in batch)
        ids = self.tensor([(0,) * (longest - len(e.context)) + e.context for e in batch])
        starts = self.tensor([longest - len(example.context) for example in batch])
        real = torch.arange(longest, device=ids.device) >= starts[:, None]
        self.mask = real[:, :0].long()
        for start in range(0, longest - 1, PREFILL_CHUNK):
            piece = slice(start, min(start + PREFILL_CHUNK, longest - 1))
            self._forward(ids[:, piece], real[:, piece], keep=1)

    def tensor(self, values: Any) -> "Tensor":
        import torch

        return torch.as_tensor(values, device=self.network.device)

    def read(self, ids: "Tensor", real: "Tensor") -> "Tensor":
        """The logits after each of these tokens, without the rows that only pad the head."""
        logits = self._forward(ids, real, keep=ids.shape[1])[..., : self.vocabulary].float()
        if not logits.amax(-1)[real].isfinite().all():
            raise NOT_FINITE.error(self.subject, "The model's logits hold NaN or Inf")
        return logits

    def keep_rows(self, rows: list[int]) -> None:
        self.cache.reorder_cache(self.tensor(rows))
        self.mask = self.mask[rows]

    def _forward(self, ids: "Tensor", real: "Tensor", keep: int) -> "Tensor":
        import torch

        self.mask = torch.cat([self.mask, real.long()], dim=1)
        output = self.network(
            input_ids=ids,
            attention_mask=self.mask,
            position_ids=(self.mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :],
            use_cache=True,
            logits_to_keep=keep,
            **{self.cache_name: self.cache},
        )
        self.cache = output[self.cache_name]
        logits: Tensor = output.logits
        return logits


def _probabilities(logits: "Tensor", temperature: float) -> "Tensor":
    # Shifted first, so that a temperature near 0 cannot overflow.
    return ((logits - logits.amax(-1, keepdim=True)) / max(temperature, 1e-30)).softmax(-1)


def _draw(probabilities: "Tensor", generator: np.random.Generator) -> Samples:
    """The next token, then `DRAWS` more from evenly spaced quantiles of the same distribution."""
    weights = probabilities.cpu().numpy()
    cumulative = weights.cumsum(dtype=np.float64)
    quantiles = np.append(generator.random(), (np.arange(DRAWS) + generator.random()) / DRAWS)
    ids = cumulative.searchsorted((1 - quantiles) * cumulative[-1])  # never one of weight 0
    return Samples(ids.astype(np.int32), weights[ids])


def generate(
    network: Any,
    subject: str,
    examples: Sequence[Example],
    *,
    vocabulary: int,
    stop_ids: frozenset[int],
    settings: Settings,
    progress: Progress,
) -> list[Example]:
    """The examples with the model's answers, a stop token included."""
    import torch

    answers: list[list[int]] = [[] for _ in examples]
    drawn: list[list[Samples]] = [[] for _ in examples]
    # One stream for each prompt, so that an answer does not depend on the batch size.
    generators = [np.random.default_rng([settings.seed, index]) for index in range(len(examples))]
    done, total = 0, sum(example.budget for example in examples)
    progress(done, total)
    with torch.inference_mode():
        for active in batches(examples, settings.batch_size):
            reader = _Reader(network, subject, vocabulary, [examples[i] for i in active])
            while active:
                last = reader.tensor([[(answers[i] or examples[i].context)[-1]] for i in active])
                logits = reader.read(last, torch.ones_like(last, dtype=torch.bool))[:, 0]
                going = []
                for row, index in enumerate(active):
                    if settings.temperature:
                        distribution = _probabilities(logits[row], settings.temperature)
                        drawn[index].append(_draw(distribution, generators[index]))
                        token = int(drawn[index][-1].ids[0])
                    else:
                        token = int(logits[row].argmax())
                    answers[index].append(token)
                    left = examples[index].budget - len(answers[index])
                    done += 1 + (left if token in stop_ids else 0)
                    if left and token not in stop_ids:
                        going.append(row)
                if 0 < len(going) < len(active):
                    reader.keep_rows(going)
                active = [active[row] for row in going]
                progress(done, total)
    return [
        replace(
            example,
            answer=tuple(answer),
            whole_length=len(answer) if answer[-1] in stop_ids else None,
            samples=Samples(*map(np.stack, zip(*samples, strict=True))) if samples else None,
        )
        for example, answer, samples in zip(examples, answers, drawn, strict=True)
    ]


def score(
    network: Any,
    subject: str,
    examples: Sequence[Example],
    *,
    vocabulary: int,
    settings: Settings,
    progress: Progress,
) -> list[Score]:
    """How a draft fares at each token of each answer, in one pass over the text."""
    import torch

    pieces: list[list[Score]] = [[] for _ in examples]
    done, total = 0, sum(len(example.answer) for example in examples)
    progress(done, total)
    with torch.inference_mode():
        for indices in batches(examples, settings.batch_size):
            batch = [examples[index] for index in indices]
            reader = _Reader(network, subject, vocabulary, batch)
            longest = max(len(example.answer) for example in batch)
            ids = reader.tensor(
                [(e.context[-1], *e.answer[:-1]) + (0,) * (longest - len(e.answer)) for e in batch]
            )
            lengths = reader.tensor([len(example.answer) for example in batch])
            real = torch.arange(longest, device=ids.device) < lengths[:, None]
            for start in range(0, longest, SCORE_CHUNK):
                piece = slice(start, start + SCORE_CHUNK)
                logits = reader.read(ids[:, piece], real[:, piece])
                for row, (index, example) in enumerate(zip(indices, batch, strict=True)):
                    if length := len(example.answer[piece]):
                        own = logits[row, :length]
                        pieces[index].append(_compare(own, example, piece, settings.temperature))
                        done += length
                progress(done, total)
    return [Score(*map(np.concatenate, zip(*parts, strict=True))) for parts in pieces]


def _compare(logits: "Tensor", example: Example, piece: slice, temperature: float) -> Score:
    proposed = logits.argmax(-1).cpu().numpy()
    if example.samples is None:
        agrees = (proposed == example.answer[piece]).astype(np.float64)
        return Score(agrees, agrees, proposed)
    # The sum of min(p, q) over the vocabulary is the mean of min(1, q / p) over draws from p.
    # For the token that was written, that ratio is the chance that it came from the draft.
    ids, target = example.samples.ids[piece], example.samples.probabilities[piece]
    draft = _probabilities(logits, temperature).cpu().numpy()
    rows = draft.shape[1]  # a draft never proposes an id that it has no row for
    drafted = np.take_along_axis(draft, ids.clip(max=rows - 1), axis=1) * (ids < rows)
    ratios = np.minimum(drafted, target).astype(np.float64) / target
    return Score(ratios[:, 1:].mean(axis=1), ratios[:, 0], proposed)
