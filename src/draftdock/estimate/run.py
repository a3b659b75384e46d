"""`estimate`: check the pair, get the target's answers, score each draft, and predict."""

import os
from collections.abc import Sequence

from draftdock.estimate import advice, preflight
from draftdock.estimate.page import render_page
from draftdock.estimate.settings import Settings
from draftdock.estimate.summary import summarise
from draftdock.findings.finding import DraftdockError
from draftdock.findings.report import DEFAULT_POLICY, Policy, Report
from draftdock.findings.rules import USAGE
from draftdock.inference import network
from draftdock.inference.answers.encoder import Encoder
from draftdock.inference.answers.endpoint import Endpoint, parse_endpoint
from draftdock.inference.answers.origins import chosen_prompts
from draftdock.inference.workload.prompts import Prompt
from draftdock.inference.workload.read import read_workload
from draftdock.model.loading import open_model
from draftdock.model.model import ModelTokens
from draftdock.storage import Location
from draftdock.system import container
from draftdock.system.files import refuse_inside, write_result
from draftdock.system.progress import Stage, no_stages


def estimate_speedup(
    target_checkpoint_path: Location,
    draft_checkpoint_path: Location | Sequence[Location],
    *,
    prompts: Location | None = None,
    prompt_column: str | None = None,
    answer_column: str | None = None,
    category_column: str | None = None,
    sample: int | None = None,
    skip_unusable: bool = False,
    no_chat_template: bool = False,
    ignore_recorded: bool = False,
    endpoint: str | None = None,
    serving_name: str | None = None,
    cache_location: Location | None = None,
    refresh: bool = False,
    max_new_tokens: int = Settings.max_new_tokens,
    temperature: float = Settings.temperature,
    gamma: int = Settings.gamma,
    cost_ratio: float | Sequence[float] | None = None,
    prefill_ratio: float = Settings.prefill_ratio,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    min_acceptance: float | None = None,
    min_speedup: float | None = None,
    html: Location | None = None,
    device: str = Settings.device,
    dtype: str = Settings.dtype,
    batch_size: int = Settings.batch_size,
    seed: int = Settings.seed,
    policy: Policy = DEFAULT_POLICY,
    stage: Stage = no_stages,
) -> Report:
    """Measure how often the target accepts each draft's tokens, and predict the speed-up.

    `report.data["drafts"]` ranks the drafts. One that is damaged or does not fit the target is
    left out of it, with an error finding. Raises `DraftdockError` if no measurement can start.
    """
    given = draft_checkpoint_path
    draft_paths = [given] if isinstance(given, str | os.PathLike) else list(given)
    ratios = _cost_ratios(cost_ratio, len(draft_paths))
    cost_ratio = ratios[0] if len(set(ratios)) == 1 else None
    settings = Settings.taken_from(locals())
    paths = (target_checkpoint_path, *draft_paths)
    cache = container.cache_folder(cache_location, paths)
    api = parse_endpoint(endpoint, serving_name, cache, refresh)
    workload = read_workload(
        prompts,
        prompt_column=prompt_column,
        answer_column=answer_column,
        category_column=category_column,
        sample=sample,
        seed=seed,
        skip_unusable=skip_unusable,
    )
    asked = chosen_prompts(workload, ignore_recorded)
    _check_usage(settings, asked, api, html, prompts)
    target = open_model(target_checkpoint_path)
    opened = [open_model(path) for path in draft_paths]
    drafts = {model.location: model for model in opened}
    ratio_of = {model.location: ratio for model, ratio in zip(opened, ratios, strict=True)}
    if html is not None:
        refuse_inside(html, paths)  # now, and not after the long measurement

    unanswered = [] if api else [prompt for prompt in asked if prompt.completion is None]
    findings, usable = preflight.check_models(target, [*drafts.values()], unanswered, policy)
    findings[:0] = workload.findings
    if not usable or not isinstance(target, ModelTokens):
        return Report("estimate", tuple(findings), data={"drafts": []})
    network.require_extra()
    from draftdock.estimate.measure import measure  # imports torch

    encoder = Encoder(target, chat=not no_chat_template)
    estimate, found = measure(encoder, usable, ratio_of, asked, api, settings, stage)
    findings += found
    if estimate is None:  # without the policy: nothing was measured, so nothing can pass
        return Report("estimate", tuple(findings), data={"drafts": []})

    findings += advice.judge(estimate)
    recommendation = advice.recommend(estimate)
    closing = [f"Recommendation: {recommendation.headline}", recommendation.reason]
    data = {"recommendation": recommendation._asdict(), **estimate.data()}
    data["workload"] |= {"rows": workload.rows, "skipped": workload.skipped}
    for draft in data["drafts"]:
        remarks, draft["align_command"] = preflight.check_rows_agree(target, drafts[draft["draft"]])
        findings += remarks
    if align := data["drafts"][0]["align_command"]:
        closing.append(f"Before it is deployed, the draft needs the target's rows: {align}")
    summary = list(summarise(estimate))
    if html is not None:
        page = render_page(estimate, findings, encoder.decode)
        try:
            write_result(html, page.encode(), paths)
            summary.append(f"Page: {os.fspath(html)}")
        except DraftdockError as error:  # the measurement took long, so it is still reported
            findings += error.findings
    return Report(
        "estimate",
        findings=tuple(findings),
        data=data,
        summary=tuple(summary),
        closing=tuple(closing),
        headline="" if recommendation.decision == "use" else recommendation.headline,
        policy=policy,
    )


def _cost_ratios(given: float | Sequence[float] | None, drafts: int) -> list[float | None]:
    """One for each draft; None where it is to be assumed."""
    if not drafts:
        raise USAGE.error("", "No draft was given")
    ratios: list[float | None] = [*given] if isinstance(given, Sequence) else [given]
    for ratio in ratios:
        Settings(cost_ratio=ratio)  # checks its range
    if len(ratios) <= 1 or drafts == 1:  # as with any flag, a later value overrides
        return (ratios[-1:] or [None]) * drafts
    if len(ratios) != drafts:
        message = f"--cost_ratio is given {len(ratios)} times for {drafts} drafts"
        raise USAGE.error("", message, hint="Give it once, or once for each draft in their order.")
    return ratios


def _check_usage(
    settings: Settings,
    asked: Sequence[Prompt],
    api: Endpoint | None,
    html: Location | None,
    prompts: Location | None,
) -> None:
    if settings.temperature and (api or any(prompt.completion is not None for prompt in asked)):
        raise USAGE.error(
            "--temperature",
            "Recorded and endpoint answers give only the greedy rate: they hold no probabilities",
            hint="Leave out --temperature, or run the target here: with --ignore_recorded and "
            "without --endpoint.",
        )
    if html is not None:
        page = os.path.realpath(os.path.expanduser(html))
        if os.path.isdir(page):
            raise USAGE.error(os.fspath(html), "--html names a folder", hint="Give a file's name.")
        if prompts is not None and page == os.path.realpath(os.path.expanduser(prompts)):
            raise USAGE.error(os.fspath(html), "--html would overwrite the prompts file")
