import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { node, pod, service } from "../../../src/testing/builders.ts";
import { startControlPlane } from "../../../test/support/env/control-plane.ts";
import { KUBE_PROXY_FLAGS } from "../../../test/support/env/isolation.ts";
import { buildReadyStatus } from "../../../test/support/env/kubelet.ts";
import { startProcess } from "../../../test/support/env/processes.ts";
import { getToolPath } from "../../../test/support/env/tools.ts";
import { sendRequest, startTraffic } from "../../../test/support/env/traffic.ts";
import { mapConcurrently, sleep, waitUntil } from "../../../test/support/wait.ts";
import { type Contender, startContender } from "./contenders.ts";

interface TrafficScenario {
  readonly services: number;
  readonly pods: number;
  /** How long a pod keeps serving after its deletion. */
  readonly graceMs: number;
  /** If undefined, one pod of every Service is deleted at the same time. */
  readonly replacedPerSecond?: number;
}

export const TRAFFIC_SCENARIOS = {
  rollout: { services: 1, pods: 300, graceMs: 2000, replacedPerSecond: 30 },
  "rollout-short-grace": { services: 1, pods: 300, graceMs: 500, replacedPerSecond: 30 },
  "many-lose-one": { services: 110, pods: 2, graceMs: 2000 },
} satisfies Record<string, TrafficScenario>;
export type TrafficScenarioName = keyof typeof TRAFFIC_SCENARIOS;

const PORT = 8080;
const REQUESTS_PER_SECOND = 100;
/** How long traffic continues after the last pod has terminated. */
const TAIL_MS = 5000;

/** Starts a control plane and kube-proxy. Each pod is an HTTP listener on its own local IP address. */
export async function createTrafficEnv() {
  execFileSync("ip", ["route", "add", "local", "10.244.0.0/16", "dev", "lo"]);
  const controlPlane = await startControlPlane();
  const { admin, kubeconfig } = controlPlane;
  const { metadata, status } = node("node");
  await admin.create({ kind: "Node", metadata });
  await admin.patchStatus("Node", metadata, {
    ...status,
    addresses: [{ type: "InternalIP", address: "192.168.99.2" }],
  });
  const proxy = startProcess(getToolPath("kube-proxy"), [`--kubeconfig=${kubeconfig}`, ...KUBE_PROXY_FLAGS]);
  const namespace = "default";
  const listeners = new Map<string, Server>();
  let podCount = 0;

  async function addPod(app: string): Promise<string> {
    const podNumber = ++podCount;
    const [name, ip] = [
      `${app}-${podNumber}`,
      `10.244.${Math.floor(podNumber / 250)}.${(podNumber % 250) + 1}`,
    ];
    const listener = createServer((_, response) => response.end()).listen(PORT, ip);
    listeners.set(name, listener);
    await once(listener, "listening");
    await admin.putPod(pod(name, { namespace, ip, node: "node", labels: { app }, state: "unready" }));
    await admin.patchStatus("Pod", { namespace, name }, buildReadyStatus(true));
    return name;
  }

  async function removePod(name: string, graceMs: number): Promise<void> {
    if (graceMs > 0) await admin.delete("Pod", { namespace, name }, 30).then(() => sleep(graceMs));
    listeners.get(name)?.close();
    listeners.delete(name);
    await admin.delete("Pod", { namespace, name });
  }

  async function runScenario(scenario: TrafficScenarioName, contender: Contender) {
    const { services, pods, graceMs, replacedPerSecond }: TrafficScenario = TRAFFIC_SCENARIOS[scenario];
    const apps = await mapConcurrently(
      Array.from({ length: services }, (_, i) => `app-${i}`),
      async (app) => {
        const ports = [{ name: "http", port: 80, targetPort: PORT }];
        const { spec } = await admin.create(service(app, { namespace, ports }));
        const podNames = await mapConcurrently(Array<string>(pods).fill(app), addPod);
        return { app, address: spec?.clusterIP as string, podNames };
      },
    );
    const options = { allControllers: true, sliceSize: 100, arg: [], runtimeArg: [] };
    const controller = startContender(contender, controlPlane, kubeconfig, options);
    await controller.waitUntilReady(async () => {
      const listed = (await admin.list("EndpointSlice")).flatMap(({ endpoints }) => endpoints ?? []);
      return listed.length === services * pods && (await admin.list("Endpoints")).length === services;
    });
    for (const { address } of apps) await waitUntil(() => sendRequest(address, 80));
    // Lets the built-in rate limiter refill its burst, and kube-proxy sync the last slices.
    await sleep(2000);

    const traffic = startTraffic(
      (i) => sendRequest(apps[i % services]?.address as string, 80),
      REQUESTS_PER_SECOND,
      10_000,
    );
    await Promise.all(
      apps.flatMap(({ app, podNames }) =>
        replacedPerSecond
          ? podNames.map(async (name, i) => {
              await sleep((i * 1000) / replacedPerSecond);
              await addPod(app);
              await removePod(name, graceMs);
            })
          : removePod(podNames[0] as string, graceMs),
      ),
    );
    await sleep(TAIL_MS);
    const counts = await traffic.stop();

    await controller.kill();
    await mapConcurrently([...listeners.keys()], (name) => removePod(name, 0));
    await mapConcurrently(apps, ({ app }) => admin.delete("Service", { namespace, name: app }));
    await admin.send("DELETE", `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices`);
    return counts;
  }

  return { run: runScenario, close: () => Promise.all([proxy.kill(), controlPlane.stop()]) };
}
