"""Carrying out a plan: claim the output, resume, stream, publish."""

import contextlib
import functools
import hashlib
import logging
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from draftdock.converter import rules
from draftdock.converter.output import existing, publishing, staging
from draftdock.converter.output.claims import Claim, claim
from draftdock.converter.output.disk import free_bytes
from draftdock.converter.output.staging import JobFolder, StagedShard
from draftdock.converter.plan import Plan, Shard
from draftdock.converter.source_versions import SourceVersions
from draftdock.converter.stream import checksums_without_writing, stream
from draftdock.findings.finding import DraftdockError
from draftdock.findings.wording import count, size
from draftdock.system.files import make_folder
from draftdock.system.parallel import Meter, run_jobs
from draftdock.system.progress import Progress, no_progress
from draftdock.validators.checkpoint.contents import damaged_storages

Status = Literal["planned", "published", "unchanged", "waiting"]
_log = logging.getLogger(__name__)
# The last release that changed the bytes which a plan gives. Work since then can be resumed.
_ARITHMETIC_VERSION = "0.1.0"
_PUBLISHER = "decide"  # the scope of whoever inspects or publishes the output


@dataclass(frozen=True)
class ConversionJob:
    plan: Plan
    source_versions: SourceVersions
    output: Path  # with links resolved
    shown: str  # the output as the user wrote it
    part: int
    parts: int
    workers: int
    force: bool
    progress: Progress
    verify_pickles: bool

    @property
    def id(self) -> str:
        identity = f"{_ARITHMETIC_VERSION} {self.plan.digest} {self.source_versions.stamp}"
        return hashlib.sha256(identity.encode()).hexdigest()[:24]

    @property
    def shards(self) -> tuple[Shard, ...]:
        return self.plan.share(self.part, self.parts)


@dataclass(frozen=True)
class ConversionOutcome:
    status: Status
    written: int = 0  # shards
    resumed: int = 0


def execute(job: ConversionJob) -> ConversionOutcome:
    """Write this job's shards, resuming earlier work, and publish once the output is complete."""
    leftovers = (staging.beside(job.output), job.output / existing.WORK)
    if not any(path.exists() for path in leftovers) and _is_done(job, alone=False):
        return ConversionOutcome("unchanged")  # without a write, so the folder may be read-only
    with _writing_claim(job) as (work, mine):
        with claim(work, _PUBLISHER, _PUBLISHER.__eq__, wait=True):
            if publishing.is_publishing(job.output):
                publishing.finish_publishing(job.output)
            _remove_work_beside(job, work)
            if _is_done(job, alone=True):
                for folder in staging.other_jobs(work, ""):
                    shutil.rmtree(folder, ignore_errors=True)
                return ConversionOutcome("unchanged")
            staged, pending = _resume(job, work)
        with staged.removing_unfinished():
            _write(job, staged, pending, mine)
            with claim(work, _PUBLISHER, _PUBLISHER.__eq__, wait=True):
                status = _publish_if_complete(job, staged, mine)
    return ConversionOutcome(status, len(pending), len(job.shards) - len(pending))


def check_without_writing(job: ConversionJob) -> ConversionOutcome:
    """Make the checks of a real run, and say whether it would have anything to do."""
    if not publishing.is_publishing(job.output) and _is_done(job, alone=True):
        return ConversionOutcome("unchanged")
    return ConversionOutcome("planned")


def lack_of_space(job: ConversionJob, pending: tuple[Shard, ...]) -> str | None:
    """Why the pending shards do not fit on the disk, or None if they do."""
    needed = sum(shard.size for shard in pending) + sum(map(len, job.plan.side_files.values()))
    free = free_bytes(job.output)
    if free is None or free >= needed:
        return None
    return f"The output needs {size(needed)}, and the destination has {size(free)} free"


@contextlib.contextmanager
def _writing_claim(job: ConversionJob) -> Iterator[tuple[Path, Claim]]:
    """Only the other parts of this very conversion may work beside this one."""
    same_job = f"{job.id}-{job.parts}-"
    scope = f"{same_job}{job.part}"

    def is_rival(other: str) -> bool:
        return other == scope or not (other == _PUBLISHER or other.startswith(same_job))

    while True:
        work = staging.work_folder(job.output)
        with claim(work, scope, is_rival) as mine:
            if work == staging.work_folder(job.output):  # else the output appeared meanwhile
                yield work, mine
                return


def _is_done(job: ConversionJob, *, alone: bool) -> bool:
    """Whether the output is already there. Raises if something else is, and may not be replaced.

    Until a run is `alone`, another part may be publishing, so a full folder proves nothing.
    """

    def recompute() -> dict[str, str]:
        _log.info("The output came from other or newer source files; comparing their content")
        meter = Meter(job.progress, sum(shard.size for shard in job.plan.shards))
        return checksums_without_writing(job.plan.shards, job.workers, meter)

    manifest, others = existing.earlier_output(job.output, job.shown)
    if manifest and (alone or (manifest.source == job.source_versions.stamp and not job.force)):
        arguments = (job.output, manifest, job.plan, job.source_versions.stamp, recompute)
        if existing.holds_plan(*arguments, thorough=job.force):
            return True
    if alone or (not manifest and not (job.output / existing.WORK).exists()):
        existing.refuse_occupied(job.shown, manifest, others, job.force)
    return False


def _remove_work_beside(job: ConversionJob, work: Path) -> None:
    """A run that was killed just after its rename leaves its work folder behind."""
    folder = staging.beside(job.output)
    if folder != work and folder.is_dir():
        with contextlib.suppress(DraftdockError, OSError), claim(folder, "sweep", lambda _: True):
            for other in staging.other_jobs(folder, ""):
                shutil.rmtree(other)


def _resume(job: ConversionJob, work: Path) -> tuple[JobFolder, tuple[Shard, ...]]:
    for other in staging.other_jobs(work, job.id):
        # Parts that disagree would discard each other's shards and wait for ever.
        if job.parts > 1 and any(other.glob("*.json")):
            raise rules.BUSY.error(
                job.shown,
                "An unfinished conversion of another source, or with other flags, is in the way",
                hint="Give every part the same shared source and flags. If that conversion is "
                f"abandoned, delete {other}.",
            )
        _log.info("Discarding an unfinished conversion of another source or with other flags")
        shutil.rmtree(other)
    staged = JobFolder(work / job.id)
    make_folder(staged.files, shared=True)
    pending = tuple(shard for shard in job.shards if not staged.finished(shard, verify=True))
    if kept := len(job.shards) - len(pending):
        _log.info("Resuming after %s", count(kept, "verified shard"))
    for shard in pending:
        staged.clear(shard)
    return staged, pending


def _write(job: ConversionJob, staged: JobFolder, pending: tuple[Shard, ...], mine: Claim) -> None:
    def confirm() -> None:
        job.source_versions.confirm()
        mine.confirm()

    total = sum(shard.size for shard in job.shards)
    try:
        if problem := lack_of_space(job, pending):
            raise rules.NO_SPACE.error(job.shown, problem)
        recipes = [recipe for shard in pending for _, recipe in shard.tensors]
        inputs = [stored for recipe in recipes for stored in recipe.inputs]
        if job.verify_pickles and (damage := damaged_storages(inputs, no_progress)):
            raise DraftdockError(*damage)
        meter = Meter(job.progress, total, total - sum(shard.size for shard in pending))
        stream(pending, lambda shard: StagedShard(staged, shard, confirm), job.workers, meter)
    except BaseException as error:
        finding = error.finding if isinstance(error, DraftdockError) else None
        bad_value = finding is not None and not finding.unchecked
        changed = finding is not None and finding.code == rules.SOURCE_CHANGED.code
        if job.parts == 1 and (bad_value or changed or not any(staged.folder.glob("*.json"))):
            staged.remove()  # nothing is worth resuming
        if bad_value:
            job.source_versions.confirm()  # a file that is being rewritten is the likelier cause
        raise


def _publish_if_complete(job: ConversionJob, staged: JobFolder, mine: Claim) -> Status:
    mine.confirm()
    if publishing.is_publishing(job.output):  # the part that began it was killed
        publishing.finish_publishing(job.output)
        staged.remove()
        return "published"
    if not staged.files.is_dir():
        if _is_done(job, alone=True):
            return "unchanged"
        raise rules.BUSY.error(job.shown, "Another run removed this one's finished shards")
    checksums = {shard.name: staged.finished(shard, verify=False) for shard in job.plan.shards}
    finished = {name: crc for name, crc in checksums.items() if crc}
    if any(shard.name not in finished for shard in job.shards):
        raise rules.BUSY.error(job.shown, "A finished shard was changed before it was published")
    if len(finished) < len(checksums):
        return "waiting"
    job.source_versions.confirm()
    existing.refuse_occupied(job.shown, *existing.earlier_output(job.output, job.shown), job.force)
    manifest = job.plan.manifest(finished, job.source_versions.stamp)
    publish = functools.partial(publishing.publish, staged, job.plan, manifest)
    # On a thread of its own, since a signal interrupts only the main thread, which then waits.
    run_jobs(publish, [job.output], 1, Meter(no_progress, 0))
    return "published"
