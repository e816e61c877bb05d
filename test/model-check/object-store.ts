import { getPortGroupKey } from "../../src/api/port-group.ts";
import { codecs, prependMetadata } from "../../src/api/protobuf/codec.ts";
import { decodeMetadata, type Slice } from "../../src/api/published.ts";
import { decodeSlice } from "../../src/api/slice-decoder.ts";
import { SELECTOR_MANAGER as manager } from "../../src/api/well-known.ts";
import { EndpointSliceReconciler } from "../../src/controller/endpointslice-reconciler.ts";
import { buildSliceMetadata } from "../../src/planner/metadata.ts";
import { resolvePacking } from "../../src/planner/packing.ts";
import { runJob } from "../../src/planner/pool/job.ts";
import type { Write } from "../../src/planner/writes.ts";
import type { WritePlan } from "../../src/reconcile/protocol.ts";
import { IDLE_STATE, type SyncState } from "../../src/reconcile/tracker/sync-state.ts";
import { Tracker } from "../../src/reconcile/tracker/tracker.ts";
import { getOrCreate } from "../../src/util/multi-map.ts";
import { ChangeSet } from "../../src/workqueue/change-set.ts";
import type { PodState, Scenario } from "./scenarios.ts";

const SERVICE = { namespace: "shop", name: "web", uid: "service", manager, labels: {} };

/** Memoizes and interns real slices and plans, so that a model state serializes to a short key. */
export class ObjectStore {
  readonly #scenario: Scenario;
  readonly #ids = new Map<unknown, number>();
  readonly #slices = new Map<string, Slice>();
  readonly #writes = new Map<string, Write>();
  readonly #plans = new Map<string, WritePlan>();
  readonly #withdrawals = new Map<string, Write[]>();
  readonly #podStates = new Map<Slice, Record<string, PodState>>();

  constructor(scenario: Scenario) {
    this.#scenario = scenario;
  }

  /** Returns the same id for the same object or string. */
  intern(value: unknown): number {
    if (!this.#ids.has(value)) this.#ids.set(value, this.#ids.size);
    return this.#ids.get(value) as number;
  }

  /** Returns the slice that the server stores for `write`. A no-op write keeps its resourceVersion. */
  storeWrite(write: Write, old: Slice | undefined, version: number): Slice {
    const content = codecs.sliceContent.encode(codecs.sliceContent.decode(write.object));
    const encodeAt = (resourceVersion: string) => {
      const id = { namespace: "shop", name: write.name, uid: old?.uid ?? `uid-${version}`, resourceVersion };
      return { id, bytes: prependMetadata({ ...decodeMetadata({ bytes: write.object }), ...id }, content) };
    };
    const key = `${this.intern(write)} ${this.intern(old)} ${version}`;
    if (!this.#slices.has(key)) {
      const { id, bytes } = encodeAt(`${version}`);
      const text = Buffer.from(bytes).toString("latin1");
      if (!this.#slices.has(text)) this.#slices.set(text, decodeSlice(bytes, id));
      const isSame = old && Buffer.compare(encodeAt(old.resourceVersion).bytes, old.bytes) === 0;
      this.#slices.set(key, isSame ? old : this.#slices.get(text));
    }
    return this.#slices.get(key);
  }

  getPodStates(slice: Slice | undefined): Record<string, PodState> {
    if (!slice) return {};
    if (!this.#podStates.has(slice)) {
      const { endpoints, ports } = codecs.sliceContent.decode(slice.bytes);
      const entries = endpoints.map((endpoint) => [
        endpoint.targetRef.name,
        { ready: endpoint.conditions.ready, port: ports[0].port },
      ]);
      this.#podStates.set(slice, Object.fromEntries(entries));
    }
    return this.#podStates.get(slice);
  }

  /** Returns the real reconciler's plan for a full sync of the Service. */
  async plan(podIndex: number, slices: readonly Slice[], state: SyncState): Promise<WritePlan> {
    const pending = [...state.expectations].map(([name, { indeterminateWrite, retainUntil }]) => [
      name,
      this.intern(indeterminateWrite),
      retainUntil !== undefined,
    ]);
    const key = `${podIndex} ${slices.map((other) => this.intern(other))} ${pending}`;
    if (!this.#plans.has(key)) {
      const plan = await this.#reconcile(this.#scenario.pods[podIndex], slices, state);
      this.#plans.set(key, { ...plan, writes: plan.writes.map((write) => this.#internWrite(write)) });
    }
    return this.#plans.get(key);
  }

  /** Returns the real reconciler's writes for the pods that lost readiness or were deleted up to `podIndex`. */
  planWithdrawals(podIndex: number, slices: readonly Slice[]): Write[] {
    const pods = this.#scenario.pods[podIndex];
    const earlierPods = this.#scenario.pods.slice(0, podIndex).flatMap((earlier) => Object.keys(earlier));
    const keys = earlierPods.filter((key) => !pods[key]?.ready);
    if (keys.length === 0) return [];
    return getOrCreate(this.#withdrawals, `${podIndex} ${slices.map((slice) => this.intern(slice))}`, () => {
      const { entry, reconciler } = this.#createReconciler(pods, slices, IDLE_STATE);
      return reconciler
        .planWithdrawals(entry, new Map(keys.map((key) => [key, []])))
        .map((write) => this.#internWrite(write));
    });
  }

  #internWrite(write: Write): Write {
    const { uid, resourceVersion, keys, indeterminate } = write.base ?? {};
    const key = JSON.stringify([
      write.verb,
      write.name,
      uid,
      resourceVersion,
      keys,
      indeterminate,
      write.object,
      "keys" in write,
    ]);
    if (!this.#writes.has(key)) this.#writes.set(key, write);
    return this.#writes.get(key);
  }

  #createReconciler(pods: Scenario["pods"][number], slices: readonly Slice[], state: SyncState) {
    const tracker = new Tracker(1, this.#scenario.fill);
    const entry = tracker.putService(SERVICE, SERVICE);
    for (const slice of slices) tracker.putSlice(slice, slice);
    entry.getLockedState(manager).state = state;
    const cache = { get: (_, name) => slices.find((slice) => slice.name === name) };
    const reconciler = new EndpointSliceReconciler(
      { informers: { slices: { cache } }, pool: { run: runJob }, quotas: { getState: () => "ample" } },
      {
        source: {
          manager,
          inputs: ["pods"],
          manages: () => true,
          getDesiredState: () => buildDesiredState(pods),
        },
        enabled: true,
        large: { packing: resolvePacking(this.#scenario.fill), roundSize: Infinity },
      },
    );
    return { entry, reconciler };
  }

  #reconcile(pods: Scenario["pods"][number], slices: readonly Slice[], state: SyncState): Promise<WritePlan> {
    const { entry, reconciler } = this.#createReconciler(pods, slices, state);
    const batch = {
      keys: Object.keys(pods),
      withdrawnKeys: new Set(),
      objectNames: slices.map(({ name }) => name),
      triggerTime: 0,
    };
    return reconciler.plan({ entry, batch, changes: new ChangeSet(), queuedBefore: Infinity });
  }
}

function buildDesiredState(pods: Scenario["pods"][number]) {
  const buildGroup = (port: number) => {
    const keys = Object.keys(pods).filter((key) => pods[key].port === port);
    const endpoints = keys.map((name) => ({
      addresses: [`10.0.0.${name.charCodeAt(0)}`],
      conditions: { ready: pods[name].ready },
      targetRef: { name },
    }));
    return { family: "IPv4", group: getPortGroupKey("IPv4", [{ name: "", port }]), keys, endpoints };
  };
  return {
    type: "known",
    placeholderFamilies: ["IPv4"],
    mayCreate: true,
    buildGroups: () => [...new Set(Object.values(pods).map(({ port }) => port))].map(buildGroup),
    getWarnings: () => [],
    buildMetadata: () => buildSliceMetadata(SERVICE, 0),
    canUseSlice: () => true,
  };
}
