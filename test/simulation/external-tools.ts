import { ApiError } from "../../src/client/errors.ts";
import type { MemoryCluster, Plain } from "../../src/testing/index.ts";
import { type Admission, type AdmissionRequest, getObjectRef } from "../../src/testing/server/registry.ts";
import { getOrCreate } from "../../src/util/multi-map.ts";
import {
  containsAnyAddress,
  createQuotaAdmission,
  createRejectingAdmission,
  getListedAddresses,
  getPorts,
  MUTATIONS,
} from "../support/faults/admission.ts";
import { getObjectKey, getServiceKey } from "../support/oracle/facts.ts";
import type { Random } from "../support/random.ts";
import { hasGeneratedSubsets } from "./authorship.ts";
import { BUILT_IN } from "./built-in.ts";
import { getObjectId, type PublishedObject } from "./endpoint-facts.ts";
import { tryChange } from "./workload.ts";

const PUBLISHED_KINDS = ["EndpointSlice", "Endpoints"] as const;
/**
 * Matches the tools that do not block withdrawals. With any other, a stale address may stay routed whatever a
 * controller does.
 */
const NON_BLOCKING_TOOLS =
  /^(appProtocol|portNumber|label|hints|dropAddress|no (hints|port|delete|address)|quota|pruner)$/;

/**
 * Simulates a cluster's webhooks, policies, quotas, pruners and backup tools, and records their effects for
 * the checker.
 */
export class ExternalTools {
  /** The object under admission as the controller sent it. Set only while a mutating webhook is active. */
  sent: PublishedObject | undefined;
  /** The addresses that by themselves cause admission to reject an object. */
  readonly rejectedAddresses = new Set<string>();
  /** The last rejected write, by object id. */
  readonly rejectedWrites = new Map<string, PublishedObject>();
  /** The namespaces in which a create has been rejected. */
  readonly overQuotaNamespaces = new Set<string>();
  /** The numbers of requests that reached admission, by object id. */
  readonly requests = new Map<string, { writes: number; dryRuns: number }>();
  readonly #cluster: MemoryCluster;
  readonly #random: Random;
  readonly #trace: ((text: string) => void) | undefined;
  /** The active tool of each type. */
  readonly #active = new Map<string, { name: string; admission?: Admission; stop?: () => void }>();
  readonly #hostAddresses: readonly string[];
  #backup: Plain[] = [];

  /** A policy can reject any of `hostAddresses`, like a pod's address, before it is published. */
  constructor(
    cluster: MemoryCluster,
    random: Random,
    trace?: (text: string) => void,
    hostAddresses: readonly string[] = [],
  ) {
    this.#hostAddresses = hostAddresses;
    this.#cluster = cluster;
    this.#random = random;
    this.#trace = trace;
    cluster.admit((review) => {
      const { verb, object, isDryRun } = review;
      const objectId = getObjectId(object);
      getOrCreate(this.requests, objectId, () => ({ writes: 0, dryRuns: 0 }))[
        isDryRun ? "dryRuns" : "writes"
      ]++;
      const sent = this.#active.size > 0 ? structuredClone(object) : undefined;
      this.sent = verb !== "delete" && this.#active.has("webhook") ? sent : undefined;
      try {
        for (const toolType of ["webhook", "policy", "quota"])
          this.#active.get(toolType)?.admission?.(review);
      } catch (error) {
        if (sent) this.#recordRejectedAddresses({ ...review, object: sent });
        if (error instanceof ApiError && sent && !isDryRun) {
          this.rejectedWrites.set(objectId, sent);
          if (verb === "create") this.overQuotaNamespaces.add(getObjectRef(object).namespace);
        }
        throw error;
      }
    });
  }

  get allowsWithdrawals(): boolean {
    return [...this.#active.values()].every(({ name }) => NON_BLOCKING_TOOLS.test(name));
  }

  get actions() {
    const { pick, nextInt, pickSubset } = this.#random;
    const cluster = this.#cluster;
    const getPublishedAddresses = () => cluster.objects("EndpointSlice").flatMap(getListedAddresses);
    return {
      toggleWebhook: () =>
        this.#toggle("webhook", () => {
          const [name, createAdmission] = pick(Object.entries(MUTATIONS));
          return { name, admission: createAdmission(pick(getPublishedAddresses()) ?? "") };
        }),
      togglePolicy: () =>
        this.#toggle("policy", () => {
          let deniedAddresses: string[] = [];
          const policies = {
            "no address": (review) => containsAnyAddress(...deniedAddresses)(review),
            "no hints": ({ verb, object }) =>
              verb !== "delete" && object.endpoints?.some(({ hints }) => hints),
            "no port": ({ verb, object }) =>
              verb !== "delete" && getPorts(object).some(({ port }) => port === 8081),
            "no delete": ({ verb }) => verb === "delete",
            nothing: () => true,
          };
          const name = pick(["no address", "no address", ...Object.keys(policies)]);
          const podAddresses = cluster
            .objects("Pod")
            .flatMap(({ status }) => status?.podIPs?.map(({ ip }) => ip) ?? []);
          if (name === "no address")
            deniedAddresses = pickSubset(
              [...new Set([...getPublishedAddresses(), ...podAddresses, ...this.#hostAddresses])],
              0.25,
            );
          // A policy that rejects an already stored object also blocks withdrawals.
          const stored = PUBLISHED_KINDS.flatMap((kind) => cluster.objects(kind));
          const rejectsStored =
            name !== "no delete" && stored.some((object) => policies[name]({ verb: "update", object }));
          const admission = createRejectingAdmission(policies[name], pick([400, 403, 422, 500]));
          return { name: rejectsStored ? `${name}, rejects stored objects` : name, admission };
        }),
      toggleQuota: () =>
        this.#toggle("quota", () => ({
          name: "quota",
          admission: createQuotaAdmission(
            nextInt(6),
            (namespace) => cluster.refs("EndpointSlice", { namespace }).length,
          ),
        })),
      togglePruner: () => this.#toggle("pruner", () => ({ name: "pruner", stop: this.#startPruner() })),
      backUp: () => this.#backUp(),
      restoreBackup: () => (this.#backup.length > 0 ? this.#restore() : this.#backUp()),
    };
  }

  stop(): void {
    for (const { stop } of this.#active.values()) stop?.();
    this.#active.clear();
  }

  #recordRejectedAddresses(review: AdmissionRequest): void {
    const addresses = getListedAddresses(review.object);
    const isAdmitted = (keptAddress?: string): boolean => {
      const reducedReview = { ...review, object: structuredClone(review.object) };
      for (const ip of addresses) if (ip !== keptAddress) MUTATIONS.dropAddress(ip)(reducedReview);
      try {
        for (const toolType of ["webhook", "policy"]) this.#active.get(toolType)?.admission?.(reducedReview);
        return true;
      } catch {
        return false;
      }
    };
    if (!isAdmitted()) return;
    for (const ip of addresses)
      if (!this.rejectedAddresses.has(ip) && !isAdmitted(ip)) this.rejectedAddresses.add(ip);
  }

  #toggle(toolType: string, start: () => { name: string; admission?: Admission; stop?: () => void }): void {
    const running = this.#active.get(toolType);
    running?.stop?.();
    if (running) this.#active.delete(toolType);
    else this.#active.set(toolType, start());
    this.#trace?.(`the ${toolType} is now ${this.#active.get(toolType)?.name ?? "off"}`);
  }

  /**
   * Deletes one Service's objects of one kind whenever they are created. Returns a function that stops it.
   */
  #startPruner(): () => void {
    const cluster = this.#cluster;
    const [kind, target, ms] = [
      this.#random.pick(PUBLISHED_KINDS),
      this.#random.pick(cluster.objects("Service")),
      this.#random.nextDurationMs(5, 2000),
    ];
    const remove = (object: PublishedObject): void => {
      if (
        target &&
        (kind === "Endpoints" ? getObjectKey(object) : getServiceKey(object)) === getObjectKey(target)
      )
        cluster.clock.after(ms, () => cluster.remove(kind, getObjectRef(object), { manager: "pruner" }));
    };
    cluster.objects(kind).forEach(remove);
    return cluster.subscribe(kind, (type, object) => type === "ADDED" && remove(object));
  }

  #backUp(): void {
    const scope = { namespace: this.#random.pick(["shop", "blog"]) };
    const objects = (["Service", ...PUBLISHED_KINDS] as const).flatMap((kind) =>
      this.#cluster.objects(kind, scope),
    );
    this.#backup = objects.filter(({ metadata }) => !metadata.deletionTimestamp);
  }

  /**
   * Restores missing objects in random order, with stale ownerReferences or none, and then restores their
   * managedFields.
   */
  #restore(): void {
    const { nextBoolean, nextDurationMs } = this.#random;
    const cluster = this.#cluster;
    const [keepsOwners, isWiped] = [nextBoolean(0.5), nextBoolean(0.6)];
    for (const saved of this.#backup) {
      const { kind, metadata } = saved;
      if (isWiped) cluster.remove(kind, getObjectRef(saved));
      cluster.clock.after(nextDurationMs(1, 20_000), () =>
        tryChange(() => {
          if (cluster.find(kind, getObjectRef(saved))) return;
          const ownerReferences = keepsOwners ? metadata.ownerReferences : undefined;
          const { managedFields, ...rest } = metadata;
          cluster.apply({ ...saved, metadata: { ...rest, ownerReferences } } as Plain, { manager: "backup" });
          // From here on, the object is indistinguishable from one that the original writer created.
          const manager = hasGeneratedSubsets(saved) ? BUILT_IN.manager : "backup";
          if (managedFields)
            cluster.edit(
              kind,
              getObjectRef(saved),
              (restored) => Object.assign(restored.metadata, { managedFields }),
              {
                manager,
              },
            );
        }),
      );
    }
  }
}
