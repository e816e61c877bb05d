import {
  ANNOTATION_MANAGER,
  NETWORK_ANNOTATION,
  NETWORK_STATUS,
  SELECTOR_MANAGER,
} from "../../../src/api/well-known.ts";
import { ENDPOINT_CONTROLLERS } from "../../../test/support/env/control-plane.ts";
import { spawnProgram } from "../../../test/support/env/program.ts";
import { mapConcurrently } from "../../../test/support/wait.ts";
import type { ClusterEnv } from "../../env/cluster/cluster-env.ts";
import { ALL_TUNED_FLAGS, type Runtime } from "../../env/cluster/contenders.ts";
import { startAddressCounter } from "./address-counter.ts";
import { buildAnnotatedServices } from "./annotated-services.ts";
import { HOST_SCRIPT, measureSeconds, runProgram, type Timing, waitUntilStarted } from "./timing.ts";

const NETWORK = { name: "default/storage", cidr: "192.168.0.0/16" };

/** Times secondary-network Services and the CLI's `opt-out`, with the tuned built-in controllers running. */
export async function* timeAlongside(env: ClusterEnv, runtimes: readonly Runtime[]): AsyncGenerator<Timing> {
  const { controlPlane, fleet, driver } = env;
  const kubeconfigFlag = `--kubeconfig=${controlPlane.kubeconfig}`;
  const podCount = fleet.listPods().length;
  await driver.reset();
  await setNetworkStatus(env, (index) =>
    JSON.stringify([{ name: NETWORK.name, ips: [`192.168.${index >> 8}.${index & 255}`] }]),
  );
  const counter = await startAddressCounter(controlPlane.admin);
  const primaryNetworkServices = buildAnnotatedServices(fleet);
  const secondaryNetworkServices = buildAnnotatedServices(fleet, { [NETWORK_ANNOTATION]: NETWORK.name });
  const createServices = async (services: typeof primaryNetworkServices): Promise<void> => {
    await mapConcurrently(services, (service) => controlPlane.admin.create(service));
    await counter.waitForCount(ANNOTATION_MANAGER, podCount);
  };
  const deleteServices = async (services: typeof primaryNetworkServices): Promise<void> => {
    await mapConcurrently(services, ({ metadata }) => controlPlane.admin.delete("Service", metadata));
    await counter.waitForCount(ANNOTATION_MANAGER, 0);
    await counter.waitForCount(SELECTOR_MANAGER, podCount);
  };
  const builtIn = controlPlane.startControllerManager({
    controllers: [...ENDPOINT_CONTROLLERS, "garbage-collector-controller"],
    flags: ALL_TUNED_FLAGS,
  });
  try {
    await counter.waitForCount(SELECTOR_MANAGER, podCount);
    for (const runtime of runtimes)
      for (const entryPoint of ["program", "module"] as const) {
        const flags = [
          "--mode=alongside",
          `--network-cidrs=${NETWORK.cidr}`,
          "--leader-elect=false",
          "--port=0",
        ];
        const child =
          entryPoint === "program"
            ? spawnProgram(["run", kubeconfigFlag, ...flags], { runtime })
            : spawnProgram(["alongside", controlPlane.kubeconfig, NETWORK.cidr], {
                runtime,
                script: HOST_SCRIPT,
              });
        try {
          await waitUntilStarted(child);
          yield {
            feature: "Serve a second network",
            entryPoint,
            subject: runtime,
            seconds: await measureSeconds(() => createServices(secondaryNetworkServices)),
          };
          await deleteServices(secondaryNetworkServices);
          if (entryPoint === "module") continue;
          await createServices(primaryNetworkServices);
          const seconds = await measureSeconds(() =>
            runProgram(["opt-out", "-A", kubeconfigFlag], { runtime }),
          );
          yield { feature: "`opt-out -A`", entryPoint, subject: runtime, seconds };
          await deleteServices(primaryNetworkServices);
        } finally {
          await child.stop();
        }
      }
  } finally {
    counter.stop();
    await builtIn.stop();
    await setNetworkStatus(env, () => null);
  }
}

async function setNetworkStatus(
  { controlPlane, fleet }: ClusterEnv,
  getStatus: (index: number) => string | null,
): Promise<void> {
  await mapConcurrently(fleet.listPods(), ({ app: { namespace }, name, index }) =>
    controlPlane.admin.patch(
      "Pod",
      { namespace, name },
      { metadata: { annotations: { [NETWORK_STATUS]: getStatus(index) } } },
    ),
  );
}
