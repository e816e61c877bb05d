import type { Pod } from "../api/pod.ts";
import type { Service } from "../api/service.ts";
import type { ResyncInput } from "../planner/desired/resync-job.ts";
import { resolvePacking } from "../planner/packing.ts";
import type { ServiceEntry } from "../reconcile/tracker/service-entry.ts";
import { sleep } from "../util/clock.ts";
import { callGuarded } from "../util/guard.ts";
import { getErrorMessage } from "../util/logger.ts";
import type { ControllerContext, ControllerInstance } from "./context.ts";
import { enqueueFullSync } from "./handlers/enqueue.ts";

type Enqueue = (entry: ServiceEntry) => void;
type ResyncBatch = { readonly entry: ServiceEntry; readonly input: ResyncInput }[];

/** The number of Services to filter before yielding to the event loop. */
const SERVICES_PER_TURN = 1000;
/** Limits a batch to a few milliseconds of the event loop, and bounds its memory. */
const PODS_PER_BATCH = 1000;

/** Resyncs the started controllers at random intervals of 1 to 2 times `minResyncPeriod`, until `signal` aborts. */
export async function runPeriodicResync(context: ControllerContext): Promise<void> {
  const { clock, signal, settings } = context;
  while (settings.minResyncPeriod > 0) {
    await sleep(clock, settings.minResyncPeriod * (1 + clock.random()), signal);
    if (signal.aborted) return;
    await new Resyncer(context, context.startedControllers).run((entry) => enqueueFullSync(context, entry));
  }
}

/** Compares every Service with its desired state in bulk, so that those that are up to date need no sync. */
export class Resyncer {
  readonly #context: ControllerContext;
  readonly #controllers: readonly ControllerInstance[];

  constructor(context: ControllerContext, controllers: readonly ControllerInstance[]) {
    this.#context = context;
    this.#controllers = controllers;
  }

  /**
   * Calls `enqueue` for each Service that may need a sync, and for all if the comparison fails.
   * Calls `onFiltered` once the Services that cannot be compared in bulk are enqueued.
   */
  async run(enqueue: Enqueue, onFiltered = (): void => {}): Promise<void> {
    const { logger, signal, tracker } = this.#context;
    logger.debug({}, "resync started");
    const enqueueGuarded: Enqueue = (entry) => {
      const logError = (error: unknown): void =>
        logger.error({ service: entry.key, error: getErrorMessage(error) }, "cannot enqueue a Service");
      callGuarded(() => enqueue(entry), logError);
    };
    try {
      const candidates = await this.filterServices(enqueueGuarded);
      if (signal.aborted) return;
      onFiltered();
      await this.compareServices(candidates, enqueueGuarded);
    } catch (error) {
      if (signal.aborted) return;
      logger.error({ error: getErrorMessage(error) }, "bulk comparison failed; enqueuing every Service");
      for (const entry of tracker.entries()) enqueueGuarded(entry);
      onFiltered();
    }
    logger.debug({}, "resync finished");
  }

  /** Calls `enqueue` for each Service that cannot be compared in bulk, and returns the others. */
  async filterServices(enqueue: Enqueue): Promise<ServiceEntry[]> {
    const candidates: ServiceEntry[] = [];
    let count = 0;
    for (const entry of this.#context.tracker.entries()) {
      if (this.#isComparable(entry)) candidates.push(entry);
      else enqueue(entry);
      if (++count % SERVICES_PER_TURN === 0) await sleep(this.#context.clock, 0);
    }
    return candidates;
  }

  /** Calls `enqueue` for each of `entries` that is out of date. The event handlers cover concurrent changes. */
  async compareServices(entries: readonly ServiceEntry[], enqueue: Enqueue): Promise<void> {
    const { clock, informers, pool, signal } = this.#context;
    const { maxEndpointsPerSlice, sizes, workers } = this.#context.settings;
    const packing = resolvePacking(maxEndpointsPerSlice, sizes.packing);
    const podCount = informers.pods.cache.records.size;
    const batches = this.#buildBatches(entries, enqueue);
    const runWorker = async (): Promise<void> => {
      for (const batch of batches) {
        const services = batch.map(({ input }) => input);
        const isUpToDate = await pool.run({ kind: "resync", services, packing }, podCount);
        for (const [i, { entry, input }] of batch.entries()) {
          if (!isUpToDate[i]) enqueue(entry);
          else if (entry.endpoints?.bytes === input.endpoints)
            entry.managedEndpointsUid = entry.endpoints.uid;
        }
        await sleep(clock, 0);
        if (signal.aborted) return;
      }
    };
    // Three batches in flight for each worker thread keep it from idling.
    await Promise.all(Array.from({ length: Math.max(1, 3 * workers) }, runWorker));
  }

  *#buildBatches(entries: readonly ServiceEntry[], enqueue: Enqueue): Generator<ResyncBatch, undefined> {
    let batch: ResyncBatch = [];
    let size = 0;
    for (const entry of entries) {
      const input = this.#isComparable(entry) && this.#buildInput(entry, entry.service as Service);
      if (!input || input.pods.length > this.#context.settings.sizes.roundSize) {
        enqueue(entry);
        continue;
      }
      batch.push({ entry, input });
      size += 1 + input.pods.length;
      if (size < PODS_PER_BATCH) continue;
      yield batch;
      [batch, size] = [[], 0];
    }
    if (batch.length > 0) yield batch;
  }

  /** Returns true if `entry` selects pods, has its published objects, and needs neither derived state nor cleanup. */
  #isComparable(entry: ServiceEntry): boolean {
    const { service } = entry;
    if (!service?.selector || service.network || service.autoHints || service.deleting) return false;
    if (entry.getSlices(service.manager).keyCount > this.#context.settings.sizes.roundSize) return false;
    let hasController = false;
    for (const { reconciler } of this.#controllers) {
      const { kind, manager, inputs } = reconciler;
      const isPublished = kind === "Endpoints" ? entry.endpoints !== undefined : entry.slices.has(manager);
      const isManaged = reconciler.manages(entry);
      if (isManaged && !(isPublished && inputs.includes("pods"))) return false;
      if (!isManaged && (entry.slices.has(manager) || reconciler.needsCleanup(entry))) return false;
      hasController ||= isManaged;
    }
    return hasController;
  }

  #buildInput(entry: ServiceEntry, service: Service): ResyncInput {
    const { informers } = this.#context;
    const isKindManaged = (kind: string): boolean =>
      this.#controllers.some(({ reconciler }) => reconciler.kind === kind && reconciler.manages(entry));
    const podLister = informers.getPodLister(service);
    const getPod = (name: string) => informers.pods.cache.get(service.namespace, name) as Pod;
    const pods = [...podLister.listPodNames()].map(getPod);
    const slices = isKindManaged("EndpointSlice") ? entry.getSlices(service.manager) : null;
    return {
      service,
      pods,
      zones: pods.map(({ nodeName }) => podLister.getNode(nodeName)?.zone ?? null),
      slices: slices && Array.from(slices.listAll(), ({ bytes }) => bytes),
      endpoints: (isKindManaged("Endpoints") && entry.endpoints?.bytes) || null,
    };
  }
}
