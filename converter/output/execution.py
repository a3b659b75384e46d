"""Carrying out a plan: claim the output, resume, stream, publish."""

import contextlib
import hashlib
import logging
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from draftdock import __version__
from draftdock.converter import rules
from draftdock.converter.output import destination, publishing, staging
from draftdock.converter.output.claims import Claim, claim
from draftdock.converter.output.disk import free_bytes
from draftdock.converter.output.staging import Stage, StagedShard
from draftdock.converter.plan import Plan, Shard
from draftdock.converter.stream import checksums_without_writing, stream
from draftdock.converter.watching import Watch
from draftdock.findings.finding import DraftdockError
from draftdock.findings.wording import count, size
from draftdock.system.parallel import Meter, run_jobs
from draftdock.system.progress import Progress, no_progress
from draftdock.validators.checkpoint.contents import damaged_storages

_log = logging.getLogger(__name__)
_DECIDE = "decide"  # the scope of whoever inspects or publishes the output


@dataclass(frozen=True)
class Run:
    plan: Plan
    watch: Watch
    output: Path  # with links resolved
    shown: str  # the output as the user wrote it
    part: int
    parts: int
    workers: int
    force: bool
    progress: Progress
    verify_pickles: bool

    @property
    def job(self) -> str:
        identity = f"{__version__} {self.plan.digest} {self.watch.stamp}"
        return hashlib.sha256(identity.encode()).hexdigest()[:24]

    @property
    def shards(self) -> tuple[Shard, ...]:
        return self.plan.share(self.part, self.parts)


@dataclass(frozen=True)
class Ending:
    status: Literal["planned", "published", "unchanged", "waiting"]
    written: int = 0  # shards
    resumed: int = 0


def execute(run: Run) -> Ending:
    leftovers = (staging.beside(run.output), run.output / destination.WORK)
    if not any(path.exists() for path in leftovers) and _is_done(run, alone=False):
        return Ending("unchanged")  # without a write, so the folder may be read-only
    with _writing_claim(run) as (work, mine):
        with _deciding(work):
            if publishing.is_publishing(run.output):
                publishing.finish_publishing(run.output)
            _sweep_beside(run, work)
            if _is_done(run, alone=True):
                for folder in staging.other_jobs(work, ""):
                    shutil.rmtree(folder, ignore_errors=True)
                return Ending("unchanged")
            stage, pending = _resume(run, work)
        with stage.tidying():
            _write(run, stage, pending, mine)
            with _deciding(work):
                status = _publish_if_complete(run, stage, mine)
    return Ending(status, len(pending), len(run.shards) - len(pending))


def rehearse(run: Run) -> Ending:
    """The checks of a real run, with nothing written."""
    if not publishing.is_publishing(run.output) and _is_done(run, alone=True):
        return Ending("unchanged")
    return Ending("planned")


def lack_of_space(run: Run, pending: tuple[Shard, ...]) -> str | None:
    needed = sum(shard.size for shard in pending) + sum(map(len, run.plan.side_files.values()))
    free = free_bytes(run.output)
    if free is None or free >= needed:
        return None
    return f"The output needs {size(needed)}, and the destination has {size(free)} free"


@contextlib.contextmanager
def _writing_claim(run: Run) -> Iterator[tuple[Path, Claim]]:
    """Only the other parts of this very conversion may work beside this one."""
    fellows = f"{run.job}-{run.parts}-"
    scope = f"{fellows}{run.part}"

    def is_rival(other: str) -> bool:
        return other == scope or not (other == _DECIDE or other.startswith(fellows))

    while True:
        work = staging.work_folder(run.output)
        with claim(work, scope, is_rival) as mine:
            if work == staging.work_folder(run.output):  # else the output appeared meanwhile
                yield work, mine
                return


def _deciding(work: Path) -> contextlib.AbstractContextManager[Claim]:
    return claim(work, _DECIDE, lambda other: other == _DECIDE, wait=True)


def _is_done(run: Run, *, alone: bool) -> bool:
    """Whether the output is already there. Raises if something else is, and may not be replaced.

    Until a run is `alone`, another part may be publishing, so a full folder proves nothing.
    """

    def recompute() -> dict[str, str]:
        _log.info("The output came from other or newer source files; comparing their content")
        meter = Meter(run.progress, sum(shard.size for shard in run.plan.shards))
        return checksums_without_writing(run.plan.shards, run.workers, meter)

    manifest, others = destination.earlier_output(run.output, run.shown)
    if manifest and (alone or (manifest.source == run.watch.stamp and not run.force)):
        arguments = (run.output, manifest, run.plan, run.watch.stamp, recompute)
        if destination.holds_plan(*arguments, thorough=run.force):
            return True
    if alone or (not manifest and not (run.output / destination.WORK).exists()):
        destination.refuse_occupied(run.shown, manifest, others, run.force)
    return False


def _sweep_beside(run: Run, work: Path) -> None:
    """A run that was killed just after its rename leaves its work folder behind."""
    folder = staging.beside(run.output)
    if folder != work and folder.is_dir():
        with contextlib.suppress(DraftdockError, OSError), claim(folder, "sweep", lambda _: True):
            for job in staging.other_jobs(folder, ""):
                shutil.rmtree(job)


def _resume(run: Run, work: Path) -> tuple[Stage, tuple[Shard, ...]]:
    for other in staging.other_jobs(work, run.job):
        # Parts that disagree would discard each other's shards and wait for ever.
        if run.parts > 1 and any(other.glob("*.json")):
            raise rules.BUSY.error(
                run.shown,
                "An unfinished conversion of another source, or with other flags, is in the way",
                hint="Give every part the same shared source and flags. If that conversion is "
                f"abandoned, delete {other}.",
            )
        _log.info("Discarding an unfinished conversion of another source or with other flags")
        shutil.rmtree(other)
    stage = staging.prepare(work, run.job)
    pending = tuple(shard for shard in run.shards if not stage.finished(shard, verify=True))
    if kept := len(run.shards) - len(pending):
        _log.info("Resuming after %s", count(kept, "verified shard"))
    for shard in pending:
        stage.clear(shard)
    return stage, pending


def _write(run: Run, stage: Stage, pending: tuple[Shard, ...], mine: Claim) -> None:
    def confirm() -> None:
        run.watch.confirm()
        mine.confirm()

    total = sum(shard.size for shard in run.shards)
    try:
        if problem := lack_of_space(run, pending):
            raise rules.NO_SPACE.error(run.shown, problem)
        inputs = [each for shard in pending for _, r in shard.tensors for each in r.inputs]
        if run.verify_pickles and (damage := damaged_storages(inputs, no_progress)):
            raise DraftdockError(*damage)
        meter = Meter(run.progress, total, total - sum(shard.size for shard in pending))
        stream(pending, lambda shard: StagedShard(stage, shard, confirm), run.workers, meter)
    except BaseException as error:
        finding = error.finding if isinstance(error, DraftdockError) else None
        bad_value = finding is not None and not finding.unchecked
        changed = finding is not None and finding.code == rules.SOURCE_CHANGED.code
        if run.parts == 1 and (bad_value or changed or not any(stage.folder.glob("*.json"))):
            stage.remove()  # nothing is worth resuming
        if bad_value:
            run.watch.confirm()  # a file that is being rewritten is the likelier cause
        raise


def _publish_if_complete(
    run: Run, stage: Stage, mine: Claim
) -> Literal["published", "unchanged", "waiting"]:
    mine.confirm()
    if publishing.is_publishing(run.output):  # the part that began it was killed
        publishing.finish_publishing(run.output)
        stage.remove()
        return "published"
    if not stage.files.is_dir():
        if _is_done(run, alone=True):
            return "unchanged"
        raise rules.BUSY.error(run.shown, "Another run removed this one's finished shards")
    checksums = {shard.name: stage.finished(shard, verify=False) for shard in run.plan.shards}
    finished = {name: crc for name, crc in checksums.items() if crc}
    if any(shard.name not in finished for shard in run.shards):
        raise rules.BUSY.error(run.shown, "A finished shard was changed before it was published")
    if len(finished) < len(checksums):
        return "waiting"
    run.watch.confirm()
    destination.refuse_occupied(
        run.shown, *destination.earlier_output(run.output, run.shown), run.force
    )
    manifest = run.plan.manifest(finished, run.watch.stamp)
    _uninterrupted(lambda: publishing.publish(stage, run.plan, manifest, run.output))
    return "published"


def _uninterrupted(work: Callable[[], None]) -> None:
    """Signals reach only the main thread, which then waits for this one."""
    run_jobs(lambda job: job(), [work], 1, Meter(no_progress, 0))
