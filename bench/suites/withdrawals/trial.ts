import type { Plain } from "../../../src/api/protobuf/plain.ts";
import { pod, podIP, type ServiceOptions, service } from "../../../src/testing/builders.ts";
import type { ControlPlane } from "../../../test/support/env/control-plane.ts";
import { buildReadyStatus } from "../../../test/support/env/kubelet.ts";
import type { Process } from "../../../test/support/env/processes.ts";
import { startProgram } from "../../../test/support/env/program.ts";
import type { EtcdProxy } from "../../../test/support/faults/etcd-proxy.ts";
import { type Fault, type Request, startProxy } from "../../../test/support/faults/proxy.ts";
import { getReadyPodNames, storePods } from "../../../test/support/fixtures/withdrawals.ts";
import { createRandomNamespace } from "../../../test/support/smoke-test.ts";
import { mapConcurrently, sleep, waitUntil } from "../../../test/support/wait.ts";
import { ALL_TUNED_FLAGS } from "../../env/cluster/contenders.ts";
import { Etcd } from "../../env/cluster/etcd.ts";
import { watchStoredSlices } from "./stored-slices.ts";

export const CONTENDERS = ["slicekeeper", "tuned"] as const;
export type Contender = (typeof CONTENDERS)[number];

export interface TrialOptions {
  readonly contender: Contender;
  readonly roundTripMs: number;
  readonly sampleCount: number;
  readonly withdrawalTimeoutMs: number;
  readonly changeTimeoutMs: number;
}

const CONTROLLER = "endpointslice-controller";
const SETUP_TIMEOUT_MS = 60_000;
/** Lets a contender receive the watch events of its initial writes. */
const SETTLE_MS = 300;
/** The pause between two withdrawals. */
const SAMPLE_INTERVAL_MS = 250;

export type Trial = Awaited<ReturnType<typeof createTrial>>;

/** Creates the namespace and fault proxy for one contender in one scenario. A timeout is `Infinity`. */
export async function createTrial(plane: ControlPlane, etcdProxy: EtcdProxy, options: TrialOptions) {
  const { admin, etcdUrl } = plane;
  const { contender, roundTripMs, sampleCount } = options;
  const namespace = await createRandomNamespace(admin);
  const proxy = await startProxy(plane);
  const stored = await watchStoredSlices(etcdUrl, namespace);
  const podsByService = new Map<string, Plain<"Pod">[]>();
  const processes: Process[] = [];
  const backgroundTasks: Promise<void>[] = [];
  const getRef = (name: string) => ({ namespace, name });
  const getReadyNames = (serviceName: string) => getReadyPodNames(stored.getSlices(serviceName));
  let [podCount, isClosed] = [0, false];

  async function startContender(flags: string[] = [], leaderElect = false): Promise<Process> {
    const common = { kubeconfig: proxy.kubeconfig, flags: [`--leader-elect=${leaderElect}`, ...flags] };
    const peerFlags = [...common.flags, ...ALL_TUNED_FLAGS, "--leader-elect-retry-period=250ms"];
    const started =
      contender === "tuned"
        ? plane.startControllerManager({ ...common, controllers: [CONTROLLER], flags: peerFlags })
        : await startProgram({ ...common, leaderElect, flags: [`--controllers=${CONTROLLER}`, ...flags] });
    processes.push(started);
    return started;
  }

  async function waitUntilPublished(): Promise<void> {
    const isPublished = () =>
      [...podsByService].every(
        ([name, pods]) => stored.getSlices(name).length > 0 && getReadyNames(name).length === pods.length,
      );
    if (!(await stored.waitUntil(isPublished, SETUP_TIMEOUT_MS)))
      throw new Error(`${contender} did not publish the initial slices within ${SETUP_TIMEOUT_MS} ms`);
  }

  /** Returns the milliseconds from the start of `change` until the stored slices satisfy `condition`. */
  async function measureChange(
    change: () => Promise<unknown>,
    condition: () => boolean,
    timeoutMs = options.changeTimeoutMs,
  ): Promise<number> {
    const startedAt = performance.now();
    const published = stored
      .waitUntil(condition, timeoutMs)
      .then((isMet) => (isMet ? performance.now() - startedAt : Infinity));
    await change();
    return published;
  }

  return {
    ...options,
    ...stored,
    admin,
    etcdUrl,
    etcdProxy,
    namespace,
    proxy,
    getRef,
    getReadyNames,
    measureChange,

    /** Creates a Service with `count` ready pods, and returns them. Call it before the contender starts. */
    async addService(name: string, count: number, serviceOptions: ServiceOptions = {}) {
      const pods = Array.from({ length: count }, (_, index) =>
        pod(`${name}-${index}`, { namespace, ip: podIP(podCount++), node: `node-${index % 3}` }),
      );
      podsByService.set(name, pods);
      await storePods(etcdUrl, pods);
      await admin.create(service(name, { namespace, ...serviceOptions }));
      return pods;
    },

    getSliceRef(serviceName: string) {
      const [slice] = stored.getSlices(serviceName);
      if (!slice) throw new Error(`the Service ${serviceName} has no slice`);
      return getRef(slice.metadata.name);
    },

    async startController(): Promise<void> {
      await startContender();
      await waitUntilPublished();
      await sleep(SETTLE_MS);
    },

    /** One process publishes the slices while a standby waits. The Lease is then released to the standby. */
    async startWithFailover(): Promise<void> {
      const leasePath = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
      const renewTime = new Date().toISOString().replace("Z", "000Z");
      const spec = { holderIdentity: "previous-leader", leaseDurationSeconds: 3600, renewTime };
      await admin.send("POST", leasePath, { metadata: { name: namespace }, spec });
      const leaseFlag = `--leader-elect-resource-name=${namespace}`;
      const [leader] = await Promise.all([startContender(), startContender([leaseFlag], true)]);
      await waitUntilPublished();
      await leader.kill();
      await admin.send("PATCH", `${leasePath}/${namespace}`, { spec: { holderIdentity: "" } });
      await waitUntil(async () =>
        Boolean((await admin.send("GET", `${leasePath}/${namespace}`)).spec.holderIdentity),
      );
      // The built-in controller starts its informers only after its election.
      await waitUntil(() => proxy.requests({ verb: "watch", resource: "pods" }).length >= 2);
      await sleep(2 * SETTLE_MS);
    },

    /** Adds the round trip to every request, and the first matching fault of `faults`. */
    injectFaults(...faults: [match: (request: Request) => boolean, fault: Fault][]): void {
      for (const [match, fault] of faults)
        proxy.inject(match, { ...fault, delayMs: roundTripMs + (fault.delayMs ?? 0) });
      proxy.inject({}, { delayMs: roundTripMs });
    },

    /** Runs `action` immediately, and then every `intervalMs` until the trial is closed. */
    repeatAction(intervalMs: number, action: (iteration: number) => Promise<unknown>): void {
      const runLoop = async (): Promise<void> => {
        for (let iteration = 0; !isClosed; iteration++)
          await Promise.all([action(iteration), sleep(intervalMs)]);
      };
      backgroundTasks.push(runLoop());
    },

    /**
     * Makes `sampleCount` pods unready in turn, and returns the latency of each. It stops if the first
     * times out. `prepareSample` runs before each, and may return a Service to use instead of `web`.
     */
    async measureWithdrawals(prepareSample?: (index: number) => Promise<string | undefined>) {
      const latencies: number[] = [];
      for (let index = 0; index < sampleCount && latencies[0] !== Infinity; index++) {
        if (index > 0) await sleep(SAMPLE_INTERVAL_MS);
        const serviceName = (await prepareSample?.(index)) ?? "web";
        const podName = `${serviceName}-${index}`;
        const isWithdrawn = () => !getReadyNames(serviceName).includes(podName);
        if (isWithdrawn()) throw new Error(`${contender} removed the ready pod ${podName}`);
        const withdraw = () => admin.patchStatus("Pod", getRef(podName), buildReadyStatus(false));
        latencies.push(await measureChange(withdraw, isWithdrawn, options.withdrawalTimeoutMs));
      }
      return latencies;
    },

    /** Stops the contender and deletes the objects, so that the next trial starts with an empty cluster. */
    async close(): Promise<void> {
      isClosed = true;
      stored.stop();
      await Promise.all([...processes.map((started) => started.kill()), ...backgroundTasks]);
      await proxy.stop();
      const services = await admin.list("Service", { namespace });
      await mapConcurrently(services, ({ metadata }) => admin.delete("Service", metadata));
      for (const resource of ["pods", "endpointslices"])
        await new Etcd(etcdUrl).deletePrefix(`/registry/${resource}/${namespace}/`);
      // A consistent LIST returns once the watch cache has processed the deletions.
      await admin.list("Pod", { namespace });
    },
  };
}
