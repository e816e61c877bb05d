import { getPortGroupKey, type PortGroupKey } from "../api/port-group.ts";
import type { Endpoint } from "../api/protobuf/messages.ts";
import { getOrCreate } from "../util/multi-map.ts";
import { compareText } from "../util/text.ts";
import { getCondition } from "./equality.ts";
import { type KeyedEndpoint, SliceBuilder } from "./slice-builder.ts";
import type { DesiredGroup, SliceEdit, SliceJob, SlicePlan } from "./slice-job.ts";

/** A desired endpoint, and the slice that lists it once this round is written. */
interface Assignment extends KeyedEndpoint {
  readonly desired: DesiredGroup;
  target: SliceBuilder | undefined;
  /** True if consumers already see the endpoint in `target`, so that other copies can be removed. */
  isPublished: boolean;
}

/**
 * Plans one round of edits. An endpoint is never removed from a slice in the round that adds it to another,
 * so no write order, failure or crash can leave it unlisted.
 */
export function planSlices(job: SliceJob): SlicePlan {
  const planner = new SlicePlanner(job);
  planner.updatePortsInPlace();
  planner.assignExisting();
  planner.updateEntries();
  planner.assignRemaining();
  planner.restoreDropped();
  return planner.buildPlan();
}

class SlicePlanner {
  readonly #job: SliceJob;
  readonly #builders: SliceBuilder[];
  readonly #indeterminate: SliceBuilder[];
  /** The assignments by key. An empty list withdraws the key. */
  readonly #assignments = new Map<string, Assignment[]>();
  /** Only with `onePerGroup`: an address whose key has changed must stay routed too. */
  readonly #byAddress = new Map<string | undefined, Assignment[]>();
  /** Endpoints that stay in their old slice only until they are published in their target slice. */
  readonly #moving: Assignment[] = [];
  readonly #postponedKeys: string[] = [];

  constructor(job: SliceJob) {
    this.#job = job;
    for (const key of job.keys) this.#assignments.set(key, []);
    const scope = this.#assignments;
    this.#builders = job.slices.map((slice) => new SliceBuilder(slice.family, slice.group, slice, scope));
    // With `onePerGroup` an endpoint has only one possible slice, so it needs no pinning.
    this.#indeterminate = job.onePerGroup ? [] : this.#builders.filter(isIndeterminate);
    for (const desired of job.desired) {
      for (const [i, endpoint] of desired.endpoints.entries()) {
        const key = desired.keys[i] as string;
        const assignment: Assignment = { key, endpoint, desired, target: undefined, isPublished: false };
        this.#assignments.set(key, (this.#assignments.get(key) ?? []).concat(assignment));
        if (job.onePerGroup) getOrCreate(this.#byAddress, endpoint.addresses[0], () => []).push(assignment);
      }
    }
  }

  /** Changes a slice's ports if all of its endpoints need the same new ports, so that none has to move. */
  updatePortsInPlace(): void {
    const { onePerGroup } = this.#job;
    const usedGroups = new Set(this.#builders.flatMap(({ draining, group }) => (draining ? [] : group)));
    for (const builder of this.#builders) {
      const group = builder.draining ? undefined : this.#findCommonNewGroup(builder);
      if (group === undefined || (onePerGroup && usedGroups.has(group))) continue;
      builder.group = group;
      usedGroups.add(group);
    }
    // Of the slices that still share a port group, the first is kept. A frozen slice is kept in addition.
    for (const builder of onePerGroup ? this.#builders : [])
      if (!builder.frozen) builder.draining ||= !usedGroups.delete(builder.group);
  }

  /**
   * Assigns each endpoint to a slice that lists it. Prefers a copy that is certainly stored, then the first
   * slice.
   */
  assignExisting(): void {
    for (const isCertain of [true, false]) {
      for (const builder of this.#builders) {
        const isFullyPublished = builder.isPublished && builder.existing?.rejectedKeys.length === 0;
        if (builder.draining || (!isCertain && isFullyPublished)) continue;
        for (const entry of builder.entries) {
          if (builder.isKeyPublished(entry.key) !== isCertain) continue;
          const assignments = this.#getAssignments(entry, builder);
          const assignment = assignments.find(({ desired }) => desired.group === builder.group);
          if (!assignment || assignment.target) continue;
          // A frozen slice cannot mark an entry ready, so the endpoint is assigned like an addition.
          if (builder.frozen && !isReady(entry.endpoint) && isReady(assignment.endpoint)) continue;
          assignment.target = builder;
          assignment.isPublished =
            isCertain && builder.isPublished && hasSameRouting(entry.endpoint, assignment.endpoint);
        }
      }
    }
  }

  /** Updates the entries that stay, including those that wait for a move, and removes the others. */
  updateEntries(): void {
    // Indeterminate slices come last, because they need not keep an old copy that another slice certainly
    // has.
    const retained = new Set<Assignment>();
    const certain = this.#builders.filter((builder) => !isIndeterminate(builder));
    for (const builder of certain.concat(this.#builders.filter(isIndeterminate))) {
      const listed = new Set<Assignment>();
      builder.mapEntries((entry) => {
        const { endpoint } = entry;
        const address = endpoint.addresses[0];
        const assignments = this.#getAssignments(entry, builder);
        const assignment =
          assignments.find(({ target }) => target === builder) ??
          assignments.find((other) => !other.isPublished && other.endpoint.addresses[0] === address);
        const isRelocated = (other: Assignment) =>
          isReady(endpoint) && hasSameRouting(endpoint, other.endpoint);
        if (!assignment && assignments.some(isRelocated))
          builder.relocatedAddresses.push(...endpoint.addresses);
        if (!assignment || listed.has(assignment)) return undefined;
        if (builder.existing?.indeterminate) {
          if (assignment.target !== builder && retained.has(assignment)) return undefined;
        } else if (!builder.existing?.rejectedKeys.includes(entry.key)) retained.add(assignment);
        listed.add(assignment);
        if (assignment.target !== builder) this.#moving.push(assignment);
        return assignment;
      });
    }
  }

  assignRemaining(): void {
    const unassigned = new Map<DesiredGroup, Assignment[]>();
    for (const assignments of this.#assignments.values()) {
      for (const assignment of assignments) {
        if (assignment.target || this.#tryPin(assignment)) continue;
        getOrCreate(unassigned, assignment.desired, () => []).push(assignment);
      }
    }
    for (const [desired, assignments] of unassigned) {
      const { family, group } = desired;
      const canAdd = (other: SliceBuilder) => other.group === group && !other.draining && !other.frozen;
      const candidates = this.#builders.filter(canAdd);
      // Sorting by zone and Node puts pods that fail together into few slices.
      if (assignments.length > this.#job.fill) assignments.sort(compareByTopology);
      while (assignments.length > 0) {
        const target =
          this.#findSliceWithCapacity(candidates, assignments.length) ??
          this.#allocateEmptySlice(family, group);
        if (!target) break;
        const freeCapacity = this.#job.onePerGroup ? assignments.length : this.#job.fill - target.size;
        for (const assignment of assignments.splice(0, freeCapacity)) {
          assignment.target = target;
          target.add(assignment);
        }
      }
    }
  }

  /**
   * With `onePerGroup`, re-adds the endpoints that an indeterminate write dropped. Nothing is pinned in that
   * mode, so the retry could otherwise remove an endpoint's only copy before its new one is written.
   */
  restoreDropped(): void {
    if (!this.#job.onePerGroup) return;
    const retained = new Set(this.#moving);
    for (const builder of this.#builders) {
      for (const key of builder.existing?.indeterminate?.dropped ?? []) {
        const assignment = this.#assignments.get(key)?.find(({ desired }) => desired.group === builder.group);
        if (!assignment || assignment.isPublished || assignment.target === builder) continue;
        if (retained.has(assignment)) continue;
        builder.add(assignment);
        this.#moving.push(assignment);
      }
    }
  }

  buildPlan(): SlicePlan {
    const { placeholderFamilies } = this.#job;
    const placeholders = placeholderFamilies
      .filter((family) => !this.#builders.some((other) => isTargetInFamily(other, family) && other.size > 0))
      .map((family) => this.#allocateEmptySlice(family, getPortGroupKey(family, [])));
    const isKept = (builder: SliceBuilder): boolean =>
      builder.size > 0 || builder.existing?.undeletable || placeholders.includes(builder);
    // Other replicas infer nothing about pods from the deletion of a family's only slice, so one slice is
    // kept until its replacement is certainly stored.
    const deferred = placeholderFamilies.flatMap((family) => {
      const familyBuilders = this.#builders.filter((builder) => builder.family === family);
      const kept = familyBuilders.filter(isKept);
      const isUncertain = kept.length > 0 && kept.every((other) => !other.existing || isIndeterminate(other));
      return (isUncertain && familyBuilders.find((other) => !isKept(other))) || [];
    });
    const edits: SliceEdit[] = [];
    for (const builder of this.#builders) {
      if (!isKept(builder) && !deferred.includes(builder)) edits.push(builder.toEdit("delete"));
      else if (builder.needsWrite) edits.push(builder.toEdit("write"));
    }
    const movingKeys = this.#moving.filter(({ target }) => target).map(({ key }) => key);
    const deferredDeletes = deferred.flatMap(({ existing }) => existing?.name ?? []);
    return { edits, requeueKeys: movingKeys.concat(this.#postponedKeys), deferredDeletes };
  }

  /** Returns the assignments of an entry in the address family of its slice. */
  #getAssignments({ key, endpoint }: KeyedEndpoint, { family }: SliceBuilder): Assignment[] {
    const byKey = this.#assignments.get(key)?.filter(({ desired }) => desired.family === family) ?? [];
    return byKey.length > 0 ? byKey : (this.#byAddress.get(endpoint.addresses[0]) ?? byKey);
  }

  /**
   * Returns true if an indeterminate write dropped the key from a slice. The endpoint is then assigned to
   * that slice if possible, and otherwise postponed: no other slice may take it until the write's result is
   * known.
   */
  #tryPin(assignment: Assignment): boolean {
    const { desired, key } = assignment;
    const builder = this.#indeterminate.find(
      (other) => other.family === desired.family && other.existing?.indeterminate?.dropped.includes(key),
    );
    if (!builder) return false;
    if (builder.size === 0 && !builder.draining) builder.group = desired.group;
    if (builder.draining || builder.group !== desired.group || builder.size >= this.#job.fill) {
      this.#postponedKeys.push(key);
    } else {
      assignment.target = builder;
      builder.add(assignment);
    }
    return true;
  }

  #isIndeterminateElsewhere(key: string, current: SliceBuilder): boolean {
    return this.#indeterminate.some(({ existing, family }) => {
      if (existing === current.existing || family !== current.family) return false;
      return existing?.keys.includes(key) || existing?.indeterminate?.dropped.includes(key);
    });
  }

  #findCommonNewGroup(builder: SliceBuilder): PortGroupKey | undefined {
    if (builder.entries.length < builder.size) return undefined;
    let commonGroup: PortGroupKey | undefined;
    for (const entry of builder.entries) {
      const groups = this.#getAssignments(entry, builder).map(({ desired }) => desired.group);
      commonGroup ??= groups[0];
      // An endpoint that is desired in two port groups would lose the other group's ports until that is
      // written.
      if (groups.some((group) => group !== commonGroup || group === builder.group)) return undefined;
      if (this.#isIndeterminateElsewhere(entry.key, builder)) return undefined;
    }
    return commonGroup;
  }

  /**
   * Returns a slice that is written anyway, or else the smallest with capacity for `count` endpoints. Both
   * cost one write.
   */
  #findSliceWithCapacity(candidates: readonly SliceBuilder[], count: number): SliceBuilder | undefined {
    if (this.#job.onePerGroup) return candidates.find(({ size }) => size > 0);
    let smallest: SliceBuilder | undefined;
    for (const builder of candidates) {
      const size = builder.size;
      if (size === 0 || size >= this.#job.fill) continue;
      if (builder.needsWrite) return builder;
      const fits = size + count <= this.#job.fill || !this.#job.mayCreate || this.#job.minimizeSliceCount;
      if (fits && size < (smallest?.size ?? Infinity)) smallest = builder;
    }
    return smallest;
  }

  /**
   * Returns an empty slice for `group`. Reusing an existing one turns a create and a delete into one update.
   */
  #allocateEmptySlice(family: string, group: PortGroupKey): SliceBuilder | undefined {
    const empty = this.#builders.filter((builder) => builder.size === 0 && isTargetInFamily(builder, family));
    // A slice whose port group is still desired is reserved for that group.
    const isSpare = (builder: SliceBuilder): boolean =>
      !this.#job.desired.some((desired) => desired.group === builder.group && desired.keys.length > 0);
    let target = empty.find((builder) => builder.group === group) ?? empty.find(isSpare);
    if (target) {
      target.group = group;
    } else if (this.#job.mayCreate) {
      target = new SliceBuilder(family, group);
      this.#builders.push(target);
    }
    return target;
  }
}

function compareByTopology({ endpoint: a }: Assignment, { endpoint: b }: Assignment): number {
  return compareText(a.zone ?? "", b.zone ?? "") || compareText(a.nodeName ?? "", b.nodeName ?? "");
}

function isIndeterminate({ existing }: SliceBuilder): boolean {
  return Boolean(existing?.indeterminate);
}

function isTargetInFamily(builder: SliceBuilder, family: string): boolean {
  return builder.family === family && !builder.draining;
}

function isReady(endpoint: Endpoint): boolean {
  return getCondition(endpoint, "ready") !== false;
}

function hasSameRouting(a: Endpoint, b: Endpoint): boolean {
  return a.addresses[0] === b.addresses[0] && getCondition(a, "ready") === getCondition(b, "ready");
}
