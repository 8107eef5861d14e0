"""Link: find each new image's nearest neighbours, and have the few that may be copies of it confirmed."""

from imshard.execution.departed import departed
from imshard.execution.growing_lookups import keep_up
from imshard.execution.job import Draft, Job, lacking
from imshard.stages.link.confirming import confirm_copies
from imshard.stages.link.graph import link_images
from imshard.stages.link.turned import turned_suspects
from imshard.store.parts import DISTANCES, NEIGHBOURS, PAIRS, SHADINGS, UNDECIDED
from imshard.store.sorted_tables import Sorted


def outlier_method(job: Job) -> str | None:
    method = job.config.outliers.method
    return method if method != "auto" else "neighbours" if job.config.duplicates.find else "mixture"


def link(job: Job, draft: Draft) -> Draft:
    config, manifest = job.config, draft.manifest
    confirming = config.duplicates.find and manifest.kind.has_pictures
    if not confirming:
        draft = draft.with_lookups(**dict.fromkeys((PAIRS, UNDECIDED, SHADINGS))).with_manifest(tables={})
    if not (config.duplicates.find or config.outliers.method == "neighbours"):
        return draft.without_parts(NEIGHBOURS, DISTANCES)
    if confirming and PAIRS not in manifest.lookups:  # Suspects are chosen while neighbours are found.
        draft = draft.without_parts(NEIGHBOURS, DISTANCES).with_lookups(**{SHADINGS: None})
    suspects, nearest = list[Sorted](), list[Sorted]()
    if lacking(draft.manifest, NEIGHBOURS, DISTANCES):
        draft, suspects, nearest = link_images(job, draft, with_suspects=confirming)
    if not confirming:
        return draft
    draft, turned = turned_suspects(job, keep_up(job, draft, draft.manifest))
    return confirm_copies(job, draft, suspects + turned, nearest, departed(job, draft))
