"""Joins a pod to the attempt that launched it, which may be in another install.

Both sides must agree: the pod carries a launch id, and a launcher's console claims that id for the
pod's namespace. Until then the pod's facts stay in the install of its own namespace. Then they
move, and its later facts are redirected.
"""

from msgspec.structs import replace

from podlight.model.facts import Fact
from podlight.model.merge import merge_operator_facts
from podlight.model.record import AttemptRecord, LaunchClaim, PodRecord


def confirms(claim: LaunchClaim, launch_id: str, pod: PodRecord) -> bool:
    """Whether *claim*, the first for *launch_id*, gives *pod* a new launcher."""
    agrees = (pod.launch_id, pod.ref.namespace) == (launch_id, claim.namespace)
    return agrees and (not pod.launcher or (claim != pod.launcher and claim.at <= pod.launcher.at))


def redirect_fact(fact: Fact, claim: LaunchClaim) -> Fact:
    """Give a moved pod's fact to its launcher's attempt, whichever attempt the fact names."""
    return replace(fact, install=claim.install, attempt=claim.attempt if fact.attempt else None)


def move_pod(pod: PodRecord, claim: LaunchClaim, there: PodRecord | None) -> PodRecord:
    """Return *pod* as its launcher's install keeps it. *there* is what that install had of it."""
    attempts = tuple((since, claim.attempt) for since, _ in pod.attempts[:1])
    moved = replace(pod, install=claim.install, attempts=attempts, launcher=claim)
    return merge_operator_facts(moved, there) if there else moved


def make_pointer(pod: PodRecord, install: str, claim: LaunchClaim) -> PodRecord:
    """Return what stays in *install* of a pod that has moved."""
    return PodRecord(install, pod.ref, pod.first_at, launch_id=pod.launch_id, launcher=claim)


def take_pod(
    record: AttemptRecord, pod: PodRecord, claim: LaunchClaim
) -> tuple[AttemptRecord | None, AttemptRecord]:
    """Return what remains of *record* without the facts of *pod*, and those as the launcher's."""
    uid = pod.ref.uid
    taken = AttemptRecord(
        claim.install,
        claim.attempt,
        pod.first_at,
        record.pods[uid],
        {uid: record.pods[uid]},
        tuple(one for one in record.processes if one.pod_uid == uid),
        tuple(one for one in record.segments if one.pod_uid == uid),
    )
    rest = replace(
        record,
        pods={other: at for other, at in record.pods.items() if other != uid},
        processes=tuple(one for one in record.processes if one.pod_uid != uid),
        segments=tuple(one for one in record.segments if one.pod_uid != uid),
    )
    return rest if rest.pods or rest.processes or rest.rows or rest.archived else None, taken
