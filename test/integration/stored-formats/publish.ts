import { dirname, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { pod, podIP } from "../../../src/testing/builders.ts";
import type { ControlPlane } from "../../support/env/control-plane.ts";
import { buildReadyStatus } from "../../support/env/kubelet.ts";
import { startProgram } from "../../support/env/program.ts";
import { startProxy } from "../../support/faults/proxy.ts";
import { mapConcurrently, sleep, waitUntil } from "../../support/wait.ts";
import { BACKENDS, FORMATS, HOST_OPTIONS, UNREADY_POD } from "./cluster.ts";

const IDLE_MS = 3000;
const ref = (name: string) => ({ namespace: "default", name });

/**
 * Runs the build `script` on the inputs of `format`, with pod churn and write failures, so that the stored
 * objects differ from a fresh plan.
 */
export async function publishInputs(controlPlane: ControlPlane, script: string, format: string) {
  const { inputs, hostedServices } = FORMATS[format];
  const { admin } = controlPlane;
  const temporaryPods = [0, 1, 2].map((index) => pod(`large-${index}x`, { ip: podIP(1000 + index) }));
  await mapConcurrently([...temporaryPods, ...inputs], (object) =>
    object.kind === "Pod" ? admin.putPod(object) : admin.create(object).then(() => object as never),
  );
  await admin.patchStatus("Pod", ref(UNREADY_POD), buildReadyStatus(true));

  const proxy = await startProxy(controlPlane);
  const leader = await startProgram({ script, kubeconfig: proxy.kubeconfig, leaderElect: true });
  if (hostedServices.length > 0) {
    const { createController } = await import(pathToFileURL(resolve(dirname(script), "index.js")).href);
    const host = createController({ ...HOST_OPTIONS, kubeconfig: proxy.kubeconfig });
    await host.start();
    for (const name of hostedServices) await host.publish(`default/${name}`, BACKENDS);
    await host.stop();
  }
  const waitUntilIdle = () =>
    waitUntil(async () => proxy.writes().length === (await sleep(IDLE_MS).then(proxy.writes)).length);
  await waitUntilIdle();
  for (const { metadata } of temporaryPods) await admin.delete("Pod", metadata);
  await waitUntilIdle();
  for (const resource of ["endpointslices", "endpoints"])
    proxy.inject({ verb: "update", resource }, { status: 504 }, 1);
  await admin.patchStatus("Pod", ref(UNREADY_POD), buildReadyStatus(false));
  await waitUntilIdle();
  return { leader, proxy };
}
