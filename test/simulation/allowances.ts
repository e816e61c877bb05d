/**
 * The apparent invariant violations that the checker accepts, each with the reason that no controller can
 * avoid it.
 */
export const ALLOWANCES = {
  unobservedWriter:
    "No precondition prevents a write that adds an endpoint to one object while an unobserved writer changes it in another object, or in an earlier object of the same name.",
  staleWithdrawal:
    "A withdrawal waits for no read, so a lagging watch can repeat an old loss of readiness after another writer has published the recovery. The confirmation restores the endpoint.",
  lateCreate:
    "Nothing prevents a timed-out create from committing after another client has freed its name, its Service has been deleted, or a quota has rejected the retry. An Endpoints must not outlive its Service, so the controller itself may have freed that name.",
  mirrorMerge:
    "The mirroring controller keeps one slice for each port group, so the endpoints of a second slice move to the lower name. The retry of an indeterminate write must include what that write may have listed, and can commit after the replacement copy.",
  pinnedPorts:
    "The retry of an indeterminate write keeps its endpoints on that slice's ports, while their other fields follow their pods.",
  lostReplacement:
    "Another client made an unobserved change that removed or broke the copy on which a removal relied, in its slice or in the mirrored Endpoints.",
  concurrentHandover:
    "The Service changed managers again while a handover's delete was in flight, and another instance, or the user's change, removed the other copy. No precondition spans two slices.",
  rejectedEntry:
    "Admission rejects this address, or has just rejected the entry that was to replace this one.",
  mutatedReplacement: "A webhook mutated or dropped the replacement copy, as it would any other copy.",
  substitutedAddress: "A webhook replaced this copy's address, so it carried none of the pod's traffic.",
  repacking: "A quota is exhausted, so endpoints move to fuller slices of the same port group.",
  quotaHandover:
    "A quota is exhausted, so the slices for a new selector can be created only after the mirrored slices are deleted, as with the built-in controllers.",
  userEndpoints: "The Service selects no pods, and a user-written Endpoints omits this address.",
  userSlice:
    "The Service selects no pods, and another manager publishes a ready endpoint of this family for it.",
  terminatingService:
    "A terminating Service gets no new slice, so changes that need one are not applied. No slice records the Auto hints of the omitted pods, so a new leader may redistribute the other hints once.",
  recreatedNamespace:
    "A finalizer kept a Service while its namespace was deleted and recreated. A real namespace waits for the Service, and rejects Endpoints creates meanwhile.",
  orphanEndpoints: "An Endpoints whose create outlived its Service is kept for ten minutes.",
  restoredEtcd: "An etcd restore reverts state by design, so only the final state is checked after one.",
} as const;

export type Allowance = keyof typeof ALLOWANCES;
