import { randomUUID } from "node:crypto";
import { createEnvelopeEncoder, unwrap } from "../../../src/api/protobuf/envelope.ts";
import { encodeObject } from "../../../src/api/protobuf/plain.ts";
import type { Admin } from "../../../test/support/env/admin.ts";
import type { ControlPlane } from "../../../test/support/env/control-plane.ts";
import { mapConcurrently, waitUntil } from "../../../test/support/wait.ts";
import type { App, Fleet, FleetPod, Stage } from "../../workload/fleet.ts";
import type { Driver } from "../../workload/scenarios.ts";
import { Etcd } from "./etcd.ts";

const TEMPLATE = { namespace: "default", name: "template" };
const PODS_PER_TRANSACTION = 100;
const GRACE_SECONDS = 3600;
const CACHE_TIMEOUT_MS = 300_000;

type Readiness = "ready" | "unready";

const wrapPod = createEnvelopeEncoder("v1", "Pod");
const getRef = ({ app, name }: FleetPod) => ({ namespace: app.namespace, name });
const getEtcdKey = ({ namespace, name }: typeof TEMPLATE): string => `/registry/pods/${namespace}/${name}`;

/**
 * Simulates the kubelet and the ReplicaSet controller against a real API server. Initially ready pods are
 * copies of a stored template, written directly to etcd. That is much faster than creating them, and the API
 * server serves them like any other pod.
 */
export class ClusterDriver implements Driver {
  readonly #fleet: Fleet;
  readonly #admin: Admin;
  readonly #etcd: Etcd;
  readonly #templates: Record<Readiness, Uint8Array> = { ready: new Uint8Array(), unready: new Uint8Array() };

  constructor(controlPlane: ControlPlane, fleet: Fleet) {
    this.#fleet = fleet;
    this.#admin = controlPlane.admin;
    this.#etcd = new Etcd(controlPlane.etcdUrl);
  }

  async populate(): Promise<void> {
    const fleet = this.#fleet;
    await mapConcurrently(fleet.listNamespaces(), (name) => this.#admin.createNamespace(name));
    await mapConcurrently(fleet.buildNodes(), (node) => this.#admin.create(node));
    const services = fleet.apps.flatMap((app) => fleet.buildServices(app));
    await mapConcurrently(services, (service) => this.#admin.create(service));

    const templatePod = fleet.createPod(fleet.getApp(0));
    await this.#admin.create({ ...fleet.buildPod(templatePod, "pending"), metadata: TEMPLATE });
    for (const state of ["unready", "ready"] as const) {
      const status = { ...fleet.buildPod(templatePod, state).status, podIP: undefined, podIPs: undefined };
      await this.#admin.patchStatus("Pod", TEMPLATE, status);
      this.#templates[state] = await this.#readStoredPod(TEMPLATE);
    }
    const fleetPods = fleet.apps.flatMap(({ pods, standbyPods }) => [...pods, ...standbyPods]);
    while (fleetPods.length > 0) await this.#storePods(fleetPods.splice(0, PODS_PER_TRANSACTION));
    // The watch cache contains every pod once it has observed this last change.
    await this.#admin.delete("Pod", TEMPLATE);
    await this.#waitUntilCacheEmpty(`/api/v1/namespaces/${TEMPLATE.namespace}/pods`);
  }

  /** Deletes the slices and Endpoints that the previous contender wrote. */
  async reset(): Promise<void> {
    await this.#etcd.deletePrefix("/registry/endpointslices/");
    await this.#etcd.deletePrefix("/registry/services/endpoints/");
    await this.#waitUntilCacheEmpty("/apis/discovery.k8s.io/v1/endpointslices");
    await this.#waitUntilCacheEmpty("/api/v1/endpoints");
    await this.#etcd.compact();
  }

  async advance(fleetPod: FleetPod, stage: Stage): Promise<void> {
    const ref = getRef(fleetPod);
    if (stage === "pending") await this.#admin.create(this.#fleet.buildPod(fleetPod, stage));
    else if (stage === "terminating") await this.#admin.delete("Pod", ref, GRACE_SECONDS);
    else if (stage === "gone") await this.#admin.delete("Pod", ref);
    else await this.#admin.patchStatus("Pod", ref, this.#fleet.buildPod(fleetPod, stage).status ?? {});
  }

  /**
   * Returns a function that sets the readiness of `fleetPods` directly in etcd. That finishes before a Lease
   * expires, and uses little of the API server's CPU time.
   */
  async prepareReadiness(fleetPods: readonly FleetPod[], state: Readiness): Promise<() => Promise<void>> {
    const entries = await mapConcurrently(fleetPods, async (fleetPod) => {
      // The stored bytes start with the template's uid, so the server must merge them.
      const { uid } = (await this.#admin.get("Pod", getRef(fleetPod))).metadata;
      return [getEtcdKey(getRef(fleetPod)), this.#buildFromTemplate(fleetPod, state, uid)] as const;
    });
    // One transaction per pod, so that each change has its own revision.
    return async () => void (await mapConcurrently(entries, (entry) => this.#etcd.put([entry])));
  }

  createReadyPod(fleetPod: FleetPod): Promise<void> {
    return this.#storePods([fleetPod]);
  }

  forceDeletePod(fleetPod: FleetPod): Promise<void> {
    return this.#etcd.delete(getEtcdKey(getRef(fleetPod)));
  }

  async setMetricsPort(app: App, port: number): Promise<void> {
    for (const { metadata, spec } of this.#fleet.buildServices(app, port))
      await this.#admin.patch("Service", metadata, { spec: { ports: spec?.ports } });
  }

  async swapSelector(app: App): Promise<void> {
    for (const { metadata, spec } of this.#fleet.buildServices(app))
      await this.#admin.patch("Service", metadata, { spec: { selector: spec?.selector } });
  }

  #storePods(fleetPods: readonly FleetPod[]): Promise<void> {
    return this.#etcd.put(
      fleetPods.map((fleetPod) => [getEtcdKey(getRef(fleetPod)), this.#buildFromTemplate(fleetPod)]),
    );
  }

  async #readStoredPod(ref: typeof TEMPLATE): Promise<Uint8Array> {
    return unwrap(await this.#etcd.get(getEtcdKey(ref))).raw;
  }

  /** Protobuf messages merge by concatenation. */
  #buildFromTemplate(fleetPod: FleetPod, state: Readiness = "ready", uid: string = randomUUID()): Uint8Array {
    const { metadata, status } = this.#fleet.buildPod(fleetPod, state, false);
    const overrides = encodeObject("Pod", {
      metadata: { ...metadata, uid },
      spec: { nodeName: fleetPod.node, containers: [] },
      status: { podIPs: status?.podIPs },
    });
    return wrapPod(Buffer.concat([this.#templates[state], overrides]));
  }

  async #waitUntilCacheEmpty(path: string): Promise<void> {
    const listFromCache = () => this.#admin.send("GET", `${path}?resourceVersion=0`);
    await waitUntil(async () => (await listFromCache()).items.length === 0, CACHE_TIMEOUT_MS);
  }
}
