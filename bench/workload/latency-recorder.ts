import type { Plain } from "../../src/api/protobuf/plain.ts";
import { podIP } from "../../src/testing/builders.ts";
import { type App, type Family, type Fleet, type FleetPod, STAGES, type Stage } from "./fleet.ts";

type Slice = Plain<"EndpointSlice">;
type Endpoint = NonNullable<Slice["endpoints"]>[number];

export interface Sample {
  readonly stage: Stage;
  readonly affectsTraffic: boolean;
  readonly ms: number;
}

interface Change {
  readonly stage: Stage;
  readonly affectsTraffic: boolean;
  readonly sentAt: number;
}

/** The slices of one Service and family. */
interface SliceGroup {
  readonly slices: Map<string, Slice>;
  /** The number of slices that list each pod. */
  readonly copyCounts: Map<string, number>;
  readonly pendingChanges: Map<string, Change[]>;
}

/**
 * Measures the latency from each pod change until a slice watch observes it, once per Service and IP family.
 * A change that is superseded before that is timed until its successor is observed.
 */
export class LatencyRecorder {
  /** The number of slice events, which equals the number of writes. */
  writeCount = 0;
  /** How often a pod disappeared from all slices of a Service before it was deleted. */
  gapCount = 0;
  lastWriteAt = 0;
  readonly #fleet: Fleet;
  readonly #now: () => number;
  readonly #groups = new Map<string, SliceGroup>();
  #samples: Sample[] = [];
  #pendingCount = 0;

  constructor(fleet: Fleet, now = () => performance.now()) {
    this.#fleet = fleet;
    this.#now = now;
  }

  get pendingCount(): number {
    return this.#pendingCount;
  }

  /** Call immediately before sending a change. The default of `affectsTraffic` suits a pod replacement. */
  expect(
    { app, name }: FleetPod,
    stage: Stage,
    affectsTraffic = stage !== "unready" && stage !== "gone",
  ): void {
    if (stage === "pending") return;
    const sentAt = this.#now();
    for (const group of this.#getGroups(app)) {
      group.pendingChanges.set(name, [
        ...(group.pendingChanges.get(name) ?? []),
        { stage, affectsTraffic, sentAt },
      ]);
      this.#pendingCount++;
      if (stage === "gone" && !group.copyCounts.has(name)) this.#recordObserved(group, name, stage, sentAt);
    }
  }

  observe(type: string, slice: Slice): void {
    const now = this.#now();
    const { namespace = "", name, labels } = slice.metadata;
    const group = this.#getGroup(namespace, labels?.["kubernetes.io/service-name"] ?? "", slice.addressType);
    const before = group.slices.get(name);
    this.writeCount++;
    this.lastWriteAt = now;
    if (type === "DELETED") group.slices.delete(name);
    else group.slices.set(name, slice);
    for (const endpoint of group.slices.get(name)?.endpoints ?? []) {
      const pod = getPodName(endpoint);
      group.copyCounts.set(pod, (group.copyCounts.get(pod) ?? 0) + 1);
      this.#recordObserved(group, pod, getStage(endpoint), now);
    }
    for (const endpoint of before?.endpoints ?? []) this.#removeCopy(group, getPodName(endpoint), now);
  }

  /** Returns and clears the samples. A change that is still pending is included with its latency so far. */
  takeSamples(): Sample[] {
    for (const group of this.#groups.values())
      for (const pod of group.pendingChanges.keys()) this.#recordObserved(group, pod, "gone", this.#now());
    const samples = this.#samples;
    this.#samples = [];
    return samples;
  }

  /** Returns true if every non-empty slice of `app` has `port`. */
  hasPort(app: App, port: number): boolean {
    const isUpdated = ({ endpoints, ports }: Slice) =>
      !endpoints?.length || ports?.some((slicePort) => slicePort.port === port);
    return this.#getGroups(app).every((group) => [...group.slices.values()].every(isUpdated));
  }

  /** Returns true if the slices of `app` list exactly its pods. */
  hasExactPods(app: App): boolean {
    const matchesApp = ({ copyCounts }: SliceGroup) =>
      copyCounts.size === app.pods.size && [...app.pods].every(({ name }) => copyCounts.has(name));
    return this.#getGroups(app).every(matchesApp);
  }

  /**
   * Describes the first difference between the slices and the fleet. Only the pods in `unready` may be
   * unready.
   */
  findMismatch(unready: ReadonlySet<FleetPod> = new Set()): string | undefined {
    for (const app of this.#fleet.apps)
      for (const service of app.services)
        for (const family of this.#fleet.families) {
          const mismatch = findGroupMismatch(
            app,
            family,
            this.#getGroup(app.namespace, service, family),
            unready,
          );
          if (mismatch) return `${app.namespace}/${service}, ${family}: ${mismatch}`;
        }
    return undefined;
  }

  #removeCopy(group: SliceGroup, pod: string, now: number): void {
    const copyCount = (group.copyCounts.get(pod) ?? 0) - 1;
    if (copyCount > 0) {
      group.copyCounts.set(pod, copyCount);
      return;
    }
    group.copyCounts.delete(pod);
    if (group.pendingChanges.get(pod)?.at(-1)?.stage === "gone")
      this.#recordObserved(group, pod, "gone", now);
    else this.gapCount++;
  }

  #recordObserved(group: SliceGroup, pod: string, observedStage: Stage, now: number): void {
    const changes = group.pendingChanges.get(pod);
    if (!changes) return;
    while (changes[0] && STAGES.indexOf(changes[0].stage) <= STAGES.indexOf(observedStage)) {
      const { stage, affectsTraffic, sentAt } = changes[0];
      this.#samples.push({ stage, affectsTraffic, ms: now - sentAt });
      this.#pendingCount--;
      changes.shift();
    }
    if (changes.length === 0) group.pendingChanges.delete(pod);
  }

  #getGroups({ namespace, services }: App): SliceGroup[] {
    return services.flatMap((name) =>
      this.#fleet.families.map((family) => this.#getGroup(namespace, name, family)),
    );
  }

  #getGroup(namespace: string, service: string, family: string): SliceGroup {
    const key = `${namespace}/${service}/${family}`;
    const group: SliceGroup = this.#groups.get(key) ?? {
      slices: new Map(),
      copyCounts: new Map(),
      pendingChanges: new Map(),
    };
    this.#groups.set(key, group);
    return group;
  }
}

const getPodName = (endpoint: Endpoint): string => endpoint.targetRef?.name ?? "";

function getStage({ conditions }: Endpoint): Stage {
  if (conditions?.terminating) return conditions.serving ? "terminating" : "stopped";
  return conditions?.ready ? "ready" : "unready";
}

function findGroupMismatch(
  app: App,
  family: Family,
  group: SliceGroup,
  unready: ReadonlySet<FleetPod>,
): string | undefined {
  const slices = [...group.slices.values()].filter((slice) => slice.endpoints?.length);
  if (slices.some((slice) => slice.ports?.length !== 2)) return "a slice lacks a port";
  const endpoints = slices.flatMap((slice) => slice.endpoints ?? []);
  if (endpoints.length !== app.pods.size) return `${endpoints.length} endpoints for ${app.pods.size} pods`;
  const byPod = new Map(endpoints.map((endpoint) => [getPodName(endpoint), endpoint]));
  for (const fleetPod of app.pods) {
    const { name, index, node } = fleetPod;
    const stage = unready.has(fleetPod) ? "unready" : "ready";
    const endpoint = byPod.get(name);
    if (!endpoint || getStage(endpoint) !== stage) return `${name} is not published as ${stage}`;
    if (endpoint.addresses[0] !== podIP(index, family)) return `${name} has the wrong address`;
    if (endpoint.nodeName !== node || !endpoint.zone) return `${name} lacks its Node or zone`;
  }
  return undefined;
}
