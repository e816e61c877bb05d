import type { Plain } from "../../../src/api/protobuf/plain.ts";
import { hasCode } from "../../../src/client/errors.ts";
import { formatTimestamp } from "../../../src/testing/builders.ts";
import { sleep } from "../wait.ts";
import type { Admin } from "./admin.ts";

export interface KubeletOptions {
  readonly namespace: string;
  /** The Nodes to which unscheduled pods are bound, round-robin. */
  readonly nodes: string[];
}

const TRANSITION_DELAY_MS = 50;

export function buildReadyStatus(ready: boolean) {
  const lastTransitionTime = formatTimestamp(Date.now());
  return { conditions: [{ type: "Ready", status: ready ? "True" : "False", lastTransitionTime }] };
}

/**
 * Simulates the scheduler and the kubelets for one namespace. A new pod gets a Node and dual-stack addresses,
 * then becomes ready. A terminating pod becomes unready, then is deleted.
 */
export async function startKubelet(admin: Admin, options: KubeletOptions) {
  const { namespace, nodes } = options;
  const tasks = new Map<string, Promise<void>>();
  let startedCount = 0;
  let stopped = false;

  /**
   * Retries `send` across API server restarts. 404 (pod deleted) and 409 (already bound) count as success.
   */
  async function retryRequest(send: () => Promise<unknown>) {
    while (!stopped) {
      try {
        return await send();
      } catch (error) {
        if (hasCode(error, 404, 409)) return;
        if (hasCode(error, 400, 422)) throw error;
        await sleep(100);
      }
    }
  }

  async function startPod({ metadata, spec }: Plain<"Pod">) {
    const podNumber = ++startedCount;
    if (!spec?.nodeName) {
      const binding = {
        metadata: { name: metadata.name },
        target: { name: nodes[podNumber % nodes.length] },
      };
      const path = `/api/v1/namespaces/${namespace}/pods/${metadata.name}/binding`;
      await retryRequest(() => admin.send("POST", path, binding));
    }
    const podIP = `10.244.${podNumber >> 8}.${podNumber & 255}`;
    const podIPs = [{ ip: podIP }, { ip: `fd44::${podNumber.toString(16)}` }];
    const running = { phase: "Running", podIP, podIPs, ...buildReadyStatus(false) };
    await retryRequest(() => admin.patchStatus("Pod", metadata, running));
    await sleep(TRANSITION_DELAY_MS);
    await retryRequest(() => admin.patchStatus("Pod", metadata, buildReadyStatus(true)));
  }

  async function terminatePod({ metadata }: Plain<"Pod">) {
    await tasks.get(`start ${metadata.uid}`);
    await sleep(TRANSITION_DELAY_MS);
    await retryRequest(() => admin.patchStatus("Pod", metadata, buildReadyStatus(false)));
    await sleep(TRANSITION_DELAY_MS);
    await retryRequest(() => admin.delete("Pod", metadata));
  }

  const watch = await admin.watch("Pod", { namespace }, (type, pod) => {
    const { uid, deletionTimestamp } = pod.metadata;
    if (type === "DELETED" || (pod.status?.podIP && !deletionTimestamp)) return;
    const key = `${deletionTimestamp ? "terminate" : "start"} ${uid}`;
    if (!tasks.has(key)) tasks.set(key, deletionTimestamp ? terminatePod(pod) : startPod(pod));
  });

  return {
    async stop() {
      stopped = true;
      watch.stop();
      await Promise.all(tasks.values());
    },
  };
}
