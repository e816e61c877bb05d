import { ZONE } from "../../../src/api/well-known.ts";
import { hasCode } from "../../../src/client/errors.ts";
import { sumBy } from "../../../src/util/numbers.ts";
import type { ControlPlane } from "../../../test/support/env/control-plane.ts";
import type { Process } from "../../../test/support/env/processes.ts";
import { startBalancer } from "../../../test/support/faults/balancer.ts";
import { sleep } from "../../../test/support/wait.ts";
import { ACCOUNT, type AuditLog } from "../../env/cluster/audit-log.ts";
import type { ClusterEnv } from "../../env/cluster/cluster-env.ts";
import { type Contender, isSlicekeeper, startContender } from "../../env/cluster/contenders.ts";
import { getCpuSeconds, waitUntilIdle } from "../../env/process-usage.ts";
import { pollUntil } from "../../poll.ts";
import { groupBy } from "../../report/stats.ts";
import { endpointsMatchFleet } from "../../workload/endpoints.ts";
import type { FleetPod } from "../../workload/fleet.ts";
import { LatencyRecorder } from "../../workload/latency-recorder.ts";
import type { Incident } from "../../workload/shapes.ts";
import { IDLE_TIMEOUT_MS, type TrialOptions } from "./trial.ts";

/** `seconds` ends at convergence. The cost counters continue until the contender is idle. */
export interface IncidentResult {
  readonly reads: number;
  readonly readsByResource: Record<string, number>;
  readonly connections: number;
  readonly seconds: number;
  /** The CPU time of kube-apiserver and etcd. */
  readonly serverCpuSeconds: number;
  /** Undefined if the incident itself removes the endpoints. */
  readonly gaps?: number;
  /** The reason why the measurements are invalid, or only lower bounds. */
  readonly fault?: string;
}

interface PreparedIncident {
  /** The pods that the incident makes unready. */
  readonly unready?: ReadonlySet<FleetPod>;
  /** Causes the incident. Resolves to an error message if it did not occur as intended. */
  trigger(): Promise<string | undefined>;
  undo?(): Promise<void>;
}

const POLL_MS = 100;
/** Longer than a controller's delay between observing a change and acting on it. */
const IDLE_PERIOD_MS = 2500;

/** Lets `contender` converge with all three controllers, then measures it through `incident`. */
export async function runIncident(
  env: ClusterEnv,
  incident: Incident,
  auditLog: AuditLog,
  contender: Contender,
  options: TrialOptions,
): Promise<IncidentResult> {
  const { controlPlane, fleet, driver } = env;
  const timeoutMs = options.timeout * 1000;
  const isFailover = incident === "failover";
  const lease = {
    namespace: "kube-system",
    name: isSlicekeeper(contender) ? "slicekeeper" : "kube-controller-manager",
  };
  await driver.reset();
  if (await controlPlane.admin.find("Lease", lease)) await controlPlane.admin.delete("Lease", lease);

  const recorder = new LatencyRecorder(fleet);
  let endpointsWrittenAt = 0;
  const sliceWatch = await controlPlane.admin.watch("EndpointSlice", {}, (type, slice) =>
    recorder.observe(type, slice),
  );
  const endpointsWatch = await controlPlane.admin.watch("Endpoints", {}, () => {
    endpointsWrittenAt = performance.now();
  });
  const getLastWriteAt = (): number => Math.max(recorder.lastWriteAt, endpointsWrittenAt);
  const findMismatch = (unready?: ReadonlySet<FleetPod>): string | undefined =>
    recorder.findMismatch(unready) ??
    (endpointsMatchFleet(fleet, endpointsWatch.objects(), unready)
      ? undefined
      : "an Endpoints differs from the expected state");

  const balancer = await startBalancer([controlPlane.url]);
  const kubeconfig = controlPlane.writeKubeconfig({
    server: balancer.url,
    token: await createAccountToken(controlPlane),
  });
  const replicas: Process[] = [];

  /** Resolves when the replica's caches have synced, or when it waits for the Lease. */
  async function startReplica(): Promise<Process> {
    const settings = { ...options, allControllers: true, leaderElect: isFailover };
    const replica = startContender(contender, controlPlane, kubeconfig, settings);
    replicas.push(replica);
    const startedPattern = isSlicekeeper(contender)
      ? /"msg":"started"/
      : /Starting controller|Started controller|attempting to acquire/i;
    await replica.waitUntilReady(() => replica.lines.some((line) => startedPattern.test(line)), timeoutMs);
    return replica;
  }

  async function waitUntilInactive(): Promise<void> {
    const getActivity = (): string => `${getLastWriteAt()} ${auditLog.readResources().length}`;
    await waitUntilIdle((replicas.at(-1) as Process).pid, IDLE_TIMEOUT_MS);
    await pollUntil(async () => getActivity() === (await sleep(IDLE_PERIOD_MS).then(getActivity)), timeoutMs);
  }

  async function prepareFailover(leader: Process): Promise<PreparedIncident> {
    const getHolder = async () => (await controlPlane.admin.get("Lease", lease)).spec?.holderIdentity;
    const affectedPods = fleet.apps.flatMap(({ pods }) => [...pods].slice(0, 1));
    const makeUnready = await driver.prepareReadiness(affectedPods, "unready");
    const undo = await driver.prepareReadiness(affectedPods, "ready");
    const initialHolder = await getHolder();
    await startReplica();
    const trigger = async (): Promise<string | undefined> => {
      await leader.kill();
      await makeUnready();
      return (await getHolder()) === initialHolder
        ? undefined
        : "the standby acquired the Lease before the last pod became unready";
    };
    return { unready: new Set(affectedPods), trigger, undo };
  }

  async function prepareZoneLoss(): Promise<PreparedIncident> {
    const zones = new Map(fleet.buildNodes().map(({ metadata }) => [metadata.name, metadata.labels?.[ZONE]]));
    const affectedPods = fleet.listPods().filter(({ node }) => zones.get(node) === zones.get("node-0"));
    const makeUnready = await driver.prepareReadiness(affectedPods, "unready");
    const undo = await driver.prepareReadiness(affectedPods, "ready");
    return { unready: new Set(affectedPods), trigger: () => makeUnready().then(() => undefined), undo };
  }

  async function deleteSlices(): Promise<string | undefined> {
    const oldUids = new Set(sliceWatch.objects().map(({ metadata }) => metadata.uid));
    for (const namespace of fleet.listNamespaces())
      await controlPlane.admin.send(
        "DELETE",
        `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices`,
      );
    // Until the watch reports their deletion, the old slices would be mistaken for recreated ones.
    const areDeleted = () => !sliceWatch.objects().some(({ metadata }) => oldUids.has(metadata.uid));
    return (await pollUntil(areDeleted, timeoutMs)) ? undefined : "a slice was not deleted";
  }

  const readCounters = () => ({
    reads: auditLog.readResources(),
    connections: balancer.counts.opened,
    cpu: sumBy(controlPlane.getPids(), getCpuSeconds),
    gaps: recorder.gapCount,
  });

  let prepared: PreparedIncident | undefined;
  try {
    const leader = await startReplica();
    await leader.waitUntilReady(() => !findMismatch(), timeoutMs);
    if (isFailover) prepared = await prepareFailover(leader);
    else prepared = incident === "zone-lost" ? await prepareZoneLoss() : { trigger: deleteSlices };
    await waitUntilInactive();

    const { unready } = prepared;
    const before = readCounters();
    const triggeredAt = performance.now();
    const triggerError = await prepared.trigger();
    const hasConverged = await pollUntil(() => !findMismatch(unready), timeoutMs, POLL_MS);
    const seconds = ((hasConverged ? getLastWriteAt() : performance.now()) - triggeredAt) / 1000;
    const mismatchAtDeadline = findMismatch(unready);
    if (hasConverged) await waitUntilInactive();

    const after = readCounters();
    const reads = after.reads.slice(before.reads.length);
    return {
      reads: reads.length,
      readsByResource: Object.fromEntries(
        [...groupBy(reads, String)].map(([name, group]) => [name, group.length]),
      ),
      connections: after.connections - before.connections,
      seconds,
      serverCpuSeconds: after.cpu - before.cpu,
      gaps: incident !== "slices-deleted" ? after.gaps - before.gaps : undefined,
      fault: triggerError ?? mismatchAtDeadline ?? findMismatch(unready),
    };
  } finally {
    sliceWatch.stop();
    endpointsWatch.stop();
    await Promise.all(replicas.map((replica) => replica.kill()));
    balancer.stop();
    await prepared?.undo?.();
  }
}

/** Creates a ServiceAccount token. Unlike the admin user, it is subject to API Priority and Fairness. */
async function createAccountToken({ admin, createServiceAccountToken }: ControlPlane): Promise<string> {
  const binding = {
    apiVersion: "rbac.authorization.k8s.io/v1",
    kind: "ClusterRoleBinding",
    metadata: { name: ACCOUNT.name },
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: "cluster-admin" },
    subjects: [{ kind: "ServiceAccount", ...ACCOUNT }],
  };
  for (const object of [binding, { kind: "ServiceAccount", metadata: ACCOUNT }])
    await admin.create(object).catch((error: unknown) => hasCode(error, 409) || Promise.reject(error));
  return createServiceAccountToken(ACCOUNT.namespace, ACCOUNT.name);
}
