"""Letting the target answer on this machine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from draftdock.inference.answers.batches import BatchReader, batches, distribution_of
from draftdock.inference.answers.encoder import Encoder
from draftdock.inference.answers.examples import Example, Samples
from draftdock.inference.answers.settings import RunSettings
from draftdock.system.progress import Progress

DRAWS = 128  # tokens that stand for the target's distribution at one position


def _draw(probabilities: Tensor, generator: np.random.Generator) -> Samples:
    """The next token, then `DRAWS` more from evenly spaced quantiles of the same distribution."""
    weights = probabilities.cpu().numpy()
    cumulative = weights.cumsum(dtype=np.float64)
    quantiles = np.append(generator.random(), (np.arange(DRAWS) + generator.random()) / DRAWS)
    ids = cumulative.searchsorted((1 - quantiles) * cumulative[-1])  # never one of weight 0
    return Samples(ids.astype(np.int32), weights[ids])


def generate(
    encoder: Encoder,
    examples: Sequence[Example],
    settings: RunSettings,
    network: Any,
    progress: Progress,
) -> list[Example]:
    """The examples with the model's answers, a stop token included."""
    subject, stop_ids = encoder.target.location, encoder.target.stop_ids
    answers: list[list[int]] = [[] for _ in examples]
    drawn: list[list[Samples]] = [[] for _ in examples]
    # One stream for each prompt, so that an answer does not depend on the batch size.
    generators = [np.random.default_rng([settings.seed, index]) for index in range(len(examples))]
    done, total = 0, sum(example.budget for example in examples)
    progress(done, total)
    with torch.inference_mode():
        for active in batches(examples, settings.batch_size):
            reader = BatchReader(
                network, subject, encoder.vocabulary, [examples[i] for i in active]
            )
            while active:
                last = reader.tensor([[(answers[i] or examples[i].context)[-1]] for i in active])
                logits = reader.read(last, torch.ones_like(last, dtype=torch.bool))[:, 0]
                going = []
                for row, index in enumerate(active):
                    if settings.temperature:
                        distribution = distribution_of(logits[row], settings.temperature)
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
