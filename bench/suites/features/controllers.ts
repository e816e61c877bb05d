import { ANNOTATION_MANAGER, MIRROR_MANAGER, SELECTOR_MANAGER } from "../../../src/api/well-known.ts";
import { endpoints, podIP, service } from "../../../src/testing/builders.ts";
import { ENDPOINT_CONTROLLERS } from "../../../test/support/env/control-plane.ts";
import type { Process } from "../../../test/support/env/processes.ts";
import { spawnProgram } from "../../../test/support/env/program.ts";
import { mapConcurrently } from "../../../test/support/wait.ts";
import type { ClusterEnv } from "../../env/cluster/cluster-env.ts";
import { ALL_TUNED_FLAGS, type Runtime } from "../../env/cluster/contenders.ts";
import { ENDPOINTS, startAddressCounter } from "./address-counter.ts";
import { buildAnnotatedServices } from "./annotated-services.ts";
import { HOST_SCRIPT, measureSeconds, type Timing } from "./timing.ts";

/** Times the three controllers in the CLI, in the module and in the tuned kube-controller-manager. */
export async function* timeControllers(
  env: ClusterEnv,
  runtimes: readonly Runtime[],
): AsyncGenerator<Timing> {
  const { controlPlane } = env;
  for (const runtime of runtimes) {
    const flags = ["run", `--kubeconfig=${controlPlane.kubeconfig}`, "--leader-elect=false", "--port=0"];
    yield* timeImplementation(env, "program", runtime, () => spawnProgram(flags, { runtime }));
    yield* timeImplementation(env, "module", runtime, () =>
      spawnProgram(["run", controlPlane.kubeconfig], { runtime, script: HOST_SCRIPT }),
    );
  }
  yield* timeImplementation(env, "program", "reference", () =>
    controlPlane.startControllerManager({ controllers: ENDPOINT_CONTROLLERS, flags: ALL_TUNED_FLAGS }),
  );
}

async function* timeImplementation(
  { controlPlane: { admin }, fleet, driver }: ClusterEnv,
  entryPoint: Timing["entryPoint"],
  subject: Timing["subject"],
  start: () => Process,
): AsyncGenerator<Timing> {
  const podCount = fleet.listPods().length;
  const mirrored = fleet.apps.map(({ name, namespace, pods }) =>
    endpoints(`${name}-mirrored`, { namespace, ready: [...pods].map(({ index }) => podIP(index)) }),
  );
  const selectorless = mirrored.map(({ metadata }) =>
    service(metadata.name, { ...metadata, selector: null }),
  );
  const annotated = buildAnnotatedServices(fleet);
  await driver.reset();
  await mapConcurrently(selectorless, (object) => admin.create(object));
  const counter = await startAddressCounter(admin);
  let child: Process | undefined;
  const timeFeature = async (
    feature: string,
    action: () => unknown,
    ...managers: string[]
  ): Promise<Timing> => {
    const seconds = await measureSeconds(async () => {
      await action();
      for (const manager of managers) await counter.waitForCount(manager, podCount);
    });
    return { feature, entryPoint, subject, seconds };
  };
  try {
    yield await timeFeature(
      "Start, and publish slices and Endpoints",
      () => {
        child = start();
      },
      SELECTOR_MANAGER,
      ENDPOINTS,
    );
    yield await timeFeature(
      "Mirror new Endpoints",
      () => mapConcurrently(mirrored, (object) => admin.create(object)),
      MIRROR_MANAGER,
    );
    if (subject === "reference") return;
    yield await timeFeature(
      "Serve newly annotated Services",
      () => mapConcurrently(annotated, (object) => admin.create(object)),
      ANNOTATION_MANAGER,
    );
    await mapConcurrently(annotated, ({ metadata }) => admin.delete("Service", metadata));
    const { port } = JSON.parse(child?.lines.find((line) => line.includes('"serving"')) ?? "");
    yield await timeFeature("Scrape /metrics", async () =>
      (await fetch(`http://127.0.0.1:${port}/metrics`)).text(),
    );
  } catch (cause) {
    throw new Error(`${subject} did not finish:\n${child?.lines.slice(-10).join("\n")}`, { cause });
  } finally {
    counter.stop();
    await child?.stop();
    await mapConcurrently(selectorless, ({ metadata }) => admin.delete("Service", metadata));
  }
}
