"""Extract: describe the planned files, bring stored rows up to date, and fill in whatever a segment lacks."""

from imshard.execution.growing_lookups import keep_up
from imshard.execution.job import Draft, Job
from imshard.stages.compact import compact
from imshard.stages.extract.adding import describe_plan, weigh_results
from imshard.stages.extract.completing import complete
from imshard.stages.extract.patching import apply_patch
from imshard.stages.extract.succession import succeed
from imshard.store.lookups import KINDS
from imshard.store.parts import SHADINGS


def extract(job: Job, draft: Draft) -> Draft:
    known, has_changes = draft.manifest, bool(draft.plan or draft.patch)
    if draft.plan:
        draft, added = describe_plan(job, draft)
        draft, weighed = weigh_results(job, draft, added)
        draft = keep_up(job, apply_patch(job, draft, [draft.patch], weighed.spared), known)
        known = draft.manifest
        draft, ids = succeed(job, draft, added, weighed.replaced)
        draft = apply_patch(job, draft.with_pages((), added.pages), [weighed.futile, ids])
        if draft.manifest.pages and draft.manifest.pages[-1].last >= known.next_segment:
            draft = draft.with_manifest(next_segment=added.numbers.stop).replace(fresh=(added.numbers,))
    elif draft.patch:
        draft = apply_patch(job, draft, [draft.patch])
    draft = complete(job, draft.replace(plan=(), patch=()))
    if job.request.action == "maintenance":
        draft = compact(job, draft, thorough=True)
    elif has_changes or job.request.refit:
        draft = compact(job, draft)
    if job.request.refit:  # A refit that was asked for leaves no trace of a deleted image.
        draft = draft.with_lookups(**dict.fromkeys([*KINDS, SHADINGS]))
    if not draft.manifest.kind.has_pictures:  # No later stage opens a file, and the index wants the memory.
        job.workers.release_sandboxes()
    return keep_up(job, draft, known)
