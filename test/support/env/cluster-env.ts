import assert from "node:assert/strict";
import { hasCode } from "../../../src/client/errors.ts";
import { type PodOptions, pod, podIP, type ServiceOptions, service } from "../../../src/testing/builders.ts";
import { rollingUpdate } from "../../../src/testing/rolling-update.ts";
import { Watcher } from "../../../src/testing/watcher.ts";
import { startProxy } from "../faults/proxy.ts";
import { type ClusterObjects, getLiveSlices, MANAGERS } from "../oracle/facts.ts";
import { findMismatches } from "../oracle/reference-model.ts";
import { createRandomNamespace } from "../smoke-test.ts";
import { mapConcurrently, waitUntil } from "../wait.ts";
import type { Admin } from "./admin.ts";
import type { ControlPlane } from "./control-plane.ts";
import { buildReadyStatus } from "./kubelet.ts";
import { type Program, type RunOptions, startProgram } from "./program.ts";

/** Exceeds the controller's longest delay between an event and the resulting write. */
const IDLE_MS = 2500;

/** Lists every object that the controllers read or write in `namespaces`. */
export async function readObjects(admin: Admin, namespaces: string[]): Promise<ClusterObjects> {
  const list = async <K extends string>(kind: K) =>
    (await Promise.all(namespaces.map((namespace) => admin.list(kind, { namespace })))).flat();
  const [services, pods, endpoints, slices, nodes] = await Promise.all([
    list("Service"),
    list("Pod"),
    list("Endpoints"),
    list("EndpointSlice"),
    admin.list("Node"),
  ]);
  return { services, pods, endpoints, slices, nodes };
}

export type ClusterEnv = Awaited<ReturnType<typeof createClusterEnv>>;

/**
 * Creates one test's environment on `controlPlane`: a namespace, a fault proxy and a gap and duplicate watcher.
 * `start` runs the built program in that namespace. The default Service name is `web`.
 */
export async function createClusterEnv(controlPlane: ControlPlane) {
  const { admin } = controlPlane;
  const namespace = await createRandomNamespace(admin);
  const proxy = await startProxy(controlPlane);
  const watcher = new Watcher();
  const programs: Program[] = [];
  const [podWatch, sliceWatch] = await Promise.all([
    admin.watch("Pod", { namespace }, (type, object) => watcher.observe(type, object)),
    admin.watch("EndpointSlice", { namespace }, (type, object) => watcher.observe(type, object)),
  ]);
  const ref = (name: string) => ({ namespace, name });
  let podCount = 0;

  async function start({
    flags = [],
    clusterWide = false,
    ...options
  }: RunOptions & { clusterWide?: boolean } = {}) {
    const scope = clusterWide ? [] : [`--namespace=${namespace}`];
    const program = await startProgram({
      kubeconfig: proxy.kubeconfig,
      flags: [...scope, ...flags],
      ...options,
    });
    programs.push(program);
    return program;
  }

  /** Builds the next dual-stack pod: `web-0`, `web-1` and so on. */
  function buildNextPod(options: PodOptions = {}) {
    const index = podCount++;
    const ip = [podIP(index), podIP(index, "IPv6")];
    return pod(`web-${index}`, { namespace, ip, node: `node-${index % 3}`, ...options });
  }

  const addService = (options: ServiceOptions = {}, name = "web") =>
    admin.create(service(name, { namespace, ...options }));

  const addPods = (count: number, options?: PodOptions) =>
    mapConcurrently(
      Array.from({ length: count }, () => buildNextPod(options)),
      admin.putPod,
    );

  /** Waits until the cluster matches the reference model and the watches have caught up. */
  const waitForConvergence = (options?: Parameters<typeof findMismatches>[1]) =>
    waitUntil(async () => {
      const objects = await readObjects(admin, [namespace]);
      assert.deepEqual(findMismatches(objects, options), []);
      const getVersions = (items: ClusterObjects["pods" | "slices"]) =>
        items.map(({ metadata }) => metadata.resourceVersion).sort();
      assert.deepEqual(getVersions(sliceWatch.objects()), getVersions(objects.slices));
      assert.deepEqual(getVersions(podWatch.objects()), getVersions(objects.pods));
    }, 60_000);

  return {
    admin,
    namespace,
    proxy,
    watcher,
    ref,
    start,
    addService,
    addPods,
    waitForConvergence,
    /** Returns the non-terminating slices of `manager` from the watch cache. */
    getSlices: (manager: string = MANAGERS.slices) => getLiveSlices(sliceWatch.objects(), manager),
    /** Lists the reasons of the controllers' Events in the namespace, without the API server's own Events. */
    listEventReasons: async () =>
      (await admin.list("Event", { namespace })).flatMap(({ reason, source }) =>
        source?.component?.startsWith("endpoint") ? reason : [],
      ),
    setReady: (name: string, ready: boolean) => admin.patchStatus("Pod", ref(name), buildReadyStatus(ready)),

    /** Adds the Service and its pods, starts the program, and waits until they are published. */
    async startWithService(
      initialPodCount: number,
      serviceOptions?: ServiceOptions,
      runOptions?: RunOptions,
    ) {
      await Promise.all([addService(serviceOptions), addPods(initialPodCount)]);
      const program = await start(runOptions);
      await waitForConvergence();
      return program;
    },

    /** Waits until no write has been sent for `ms`, and resolves to all writes so far. */
    async waitUntilIdle(ms = IDLE_MS) {
      const since = performance.now();
      await waitUntil(() => performance.now() - Math.max(since, proxy.writes().at(-1)?.at ?? 0) > ms);
      return proxy.writes();
    },

    /**
     * Replaces the first `replacements` pods, retrying across API server restarts. Starts `onHalfway`
     * concurrently once half of them are replaced.
     */
    async runRollingUpdate(replacements: number, onHalfway?: () => Promise<unknown>) {
      const newPods = Array.from({ length: replacements }, () => buildNextPod({ state: "unready" }));
      const retryRequest = (send: () => Promise<unknown>, doneCode = 0) =>
        waitUntil(() => send().catch((error) => hasCode(error, doneCode) || Promise.reject(error)), 90_000);
      let halfwayTask: Promise<unknown> | undefined;
      await rollingUpdate({
        replacements,
        perSecond: 10,
        async change(index, generation, state) {
          const { status = {}, ...created } = newPods[index] as ReturnType<typeof buildNextPod>;
          const target = generation === "new" ? created.metadata : ref(`web-${index}`);
          if (index >= replacements / 2) halfwayTask ??= onHalfway?.();
          if (state === "unready") await retryRequest(() => admin.create(created), 409);
          if (state === "terminating") return retryRequest(() => admin.delete("Pod", target, 3600));
          if (state === "gone") return retryRequest(() => admin.delete("Pod", target), 404);
          const patch = state === "unready" ? status : buildReadyStatus(state === "ready");
          return retryRequest(() => admin.patchStatus("Pod", target, patch));
        },
      });
      await halfwayTask;
    },

    assertNoGapOrDuplicate() {
      const { gaps, duplicates } = watcher;
      assert.deepEqual({ gaps, duplicates }, { gaps: [], duplicates: [] });
    },

    /** Returns the last 20 log lines of each program. */
    getLogTail: () => programs.flatMap(({ lines }) => lines.slice(-20)).join("\n"),

    async close() {
      podWatch.stop();
      sliceWatch.stop();
      await Promise.all(programs.map((program) => program.kill()));
      await proxy.stop();
    },
  };
}
