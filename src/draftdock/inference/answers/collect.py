"""Giving every example an answer, from the first source that applies."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from draftdock.findings.finding import Finding
from draftdock.inference.answers import loading, local
from draftdock.inference.answers.encoder import Encoder, left_out
from draftdock.inference.answers.endpoint import Endpoint, ask
from draftdock.inference.answers.examples import Example
from draftdock.inference.answers.origins import doubt_authors
from draftdock.inference.answers.settings import RunSettings
from draftdock.system.progress import Stage


class Answers(NamedTuple):
    examples: list[Example]  # without those whose answer is empty
    findings: list[Finding]
    runs: dict[str, str]  # how the target ran, if it did


def collect_answers(
    examples: Sequence[Example],
    encoder: Encoder,
    api: Endpoint | None,
    settings: RunSettings,
    stage: Stage,
) -> Answers:
    """Keep the recorded answers, and get the others from the endpoint or else from the weights."""
    waiting = [example for example in examples if example.origin != "recorded"]
    findings: list[Finding] = []
    runs = {}
    if waiting and api:
        with stage("Asking the endpoint", "prompts") as progress:
            replies, findings = ask(api, waiting, progress)
        pairs = zip(waiting, replies, strict=True)
        waiting = [encoder.answered(example, reply.text, cut=reply.cut) for example, reply in pairs]
    elif waiting:
        target = loading.prepare(encoder.target, waiting, settings)
        runs["target"] = str(target.placement)
        work = partial(local.generate, encoder, waiting, settings)
        waiting = target.run(stage, ("Loading the target", "Answering the prompts"), work)
    new = iter(waiting)
    merged = [example if example.origin == "recorded" else next(new) for example in examples]
    answered = [example for example in merged if example.answer]
    empty = [example.prompt for example in merged if not example.answer]
    findings += left_out(empty, "an empty answer", len(answered))
    return Answers(answered, [*findings, *doubt_authors(answered)], runs)
