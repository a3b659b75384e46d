"""Running the models: the target once, then each draft on its answers."""

import contextlib
import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from draftdock.estimate import measure, memory, preflight, workload
from draftdock.estimate.endpoint import Endpoint, ask
from draftdock.estimate.examples import Example, Origin, Score
from draftdock.estimate.outcome import Estimate
from draftdock.estimate.prediction import Cost, predict
from draftdock.estimate.prompts import Prompt
from draftdock.estimate.settings import Settings
from draftdock.findings.finding import DraftdockError, Finding
from draftdock.inference import network
from draftdock.model.model import ModelTokens, PartialModel
from draftdock.system.progress import Progress, no_progress

T = TypeVar("T")
Stage = Callable[[str, str], contextlib.AbstractContextManager[Progress]]
"""Given a stage's name and its unit of work, gives the callback for that stage."""


def silent(name: str, unit: str) -> contextlib.AbstractContextManager[Progress]:
    return contextlib.nullcontext(no_progress)


@dataclass
class Trial:
    """A draft that fails leaves its findings and does not stop the others."""

    settings: Settings
    target: ModelTokens
    api: Endpoint | None
    stage: Stage
    findings: list[Finding] = field(default_factory=list)
    placements: dict[str, str] = field(default_factory=dict)

    def estimate(
        self, drafts: Sequence[PartialModel], prompts: Sequence[Prompt], *, chat: bool
    ) -> Estimate | None:
        network.require_extra()
        memory.devices(self.settings.device)
        encoder = workload.Encoder(self.target, chat)
        origin: Origin = "endpoint" if self.api else "local"
        examples, left_out = encoder.examples(prompts, drafts, self.settings, origin)
        self.findings += left_out

        # Whatever can be known to fail is found before the target writes a token.
        ready: list[tuple[PartialModel, preflight.Plan, Cost]] = []
        costs = preflight.Costs(self.target, self.settings)
        for draft in drafts:
            with self._set_aside():
                plan = preflight.plan(draft, examples, self.settings)
                ready.append((draft, plan, costs.of(draft, plan.blueprint)))
        if not ready:
            return None
        examples = self._answered(examples, encoder)

        predictions, scores = [], {}
        for number, (draft, plan, cost) in enumerate(ready, 1):
            with self._set_aside():
                name = f"draft {number} of {len(ready)}" if len(ready) > 1 else "the draft"
                scored = self._score(draft, plan, examples, encoder.vocabulary, name)
                scores[draft.location] = tuple(scored)
                predictions.append(predict(draft.location, examples, scored, cost, self.settings))
        if not predictions:
            return None
        return Estimate(
            target=self.target.location,
            settings=self.settings,
            examples=tuple(examples),
            drafts=tuple(sorted(predictions, key=lambda p: (-p.speedup, -p.acceptance_rate))),
            scores=scores,
            runs=self.placements,
            endpoint=self.api.address.shown if self.api else None,
            serving_name=self.api.serving_name if self.api else None,
        )

    def _answered(self, examples: list[Example], encoder: workload.Encoder) -> list[Example]:
        waiting = [example for example in examples if example.origin != "recorded"]
        if waiting and self.api:
            with self.stage("Asking the endpoint", "prompts") as progress:
                replies, unkept = ask(self.api, waiting, progress)
            self.findings += [*unkept, *workload.doubts(self.api, waiting, replies)]
            pairs = zip(waiting, replies, strict=True)
            waiting = [encoder.answered(example, r.text, cut=r.cut) for example, r in pairs]
        elif waiting:
            plan = preflight.plan(self.target, waiting, self.settings)
            self.placements["target"] = str(plan.placement)
            waiting = self._on_network(
                self.target,
                plan,
                ("Loading the target", "Answering the prompts"),
                lambda loaded, progress: measure.generate(
                    loaded,
                    self.target.location,
                    waiting,
                    vocabulary=encoder.vocabulary,
                    stop_ids=self.target.stop_ids,
                    settings=self.settings,
                    progress=progress,
                ),
            )
        new = iter(waiting)
        merged = [example if example.origin == "recorded" else next(new) for example in examples]
        answered, left_out = workload.with_answers(merged)
        self.findings += left_out
        return answered

    def _score(
        self,
        draft: PartialModel,
        plan: preflight.Plan,
        examples: Sequence[Example],
        vocabulary: int,
        name: str,
    ) -> list[Score]:
        preflight.check_rows(draft, plan.blueprint, examples)
        self.placements[f"draft {draft.location}"] = str(plan.placement)
        return self._on_network(
            draft,
            plan,
            (f"Loading {name}", f"Scoring {name}"),
            lambda loaded, progress: measure.score(
                loaded,
                draft.location,
                examples,
                vocabulary=vocabulary,
                settings=self.settings,
                progress=progress,
            ),
        )

    def _on_network(
        self,
        model: PartialModel,
        plan: preflight.Plan,
        stages: tuple[str, str],
        work: Callable[[Any, Progress], T],
    ) -> T:
        """Load a model, use it, and free its memory for the next one."""
        import torch

        with self.stage(stages[0], "bytes") as progress:
            loaded = network.load(model, plan.blueprint, *plan.placement, progress)
        with self.stage(stages[1], "tokens") as progress, network.running(model.location):
            result = work(loaded, progress)
        alive = weakref.ref(loaded)
        del loaded
        if alive() is not None:  # a reference cycle holds it
            gc.collect()
        torch.cuda.empty_cache()
        return result

    @contextlib.contextmanager
    def _set_aside(self) -> Iterator[None]:
        try:
            yield
        except DraftdockError as error:
            self.findings += [f for f in error.findings if f not in self.findings]
