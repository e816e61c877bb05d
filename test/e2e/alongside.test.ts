import { describe, expect } from "vitest";
import { TUNED_FLAGS } from "../support/env/control-plane.ts";
import { test as base } from "../support/env/real-test.ts";
import { startChurn } from "../support/fixtures/churn.ts";
import { LABELS, MANAGERS } from "../support/oracle/facts.ts";
import { waitUntil } from "../support/wait.ts";

const DUAL_STACK = { ipFamilies: ["IPv4", "IPv6"] };

const test = base.extend({
  builtIn: [
    ({ plane }, use) => use(plane.startControllerManager({ flags: TUNED_FLAGS })),
    { scope: "file", auto: true },
  ],
});

describe.concurrent("with kube-controller-manager running", () => {
  test("a Service moves to alongside mode and back during a rollout with no gap", async ({
    env,
    onTestFinished,
  }) => {
    const { admin, namespace } = env;
    const setSelector = (selector, annotation) =>
      admin.patch("Service", env.ref("web"), {
        metadata: { annotations: { "slicekeeper/selector": annotation } },
        spec: { selector },
      });
    const waitForSoleManager = (manager) =>
      waitUntil(async () => {
        const slices = await admin.list("EndpointSlice", { namespace });
        const managers = slices.map(({ metadata }) => metadata.labels[LABELS.sliceManager]);
        expect([...new Set(managers)]).toEqual([manager]);
      });
    // Only slices are compared: before 1.33 the built-in controller does not label its Endpoints, which the
    // reference model reports as a mismatch.
    const waitForSlices = () => env.waitForConvergence({ only: ["slices", "mirrored"] });
    await Promise.all([env.addService(DUAL_STACK), env.addPods(8)]);
    await env.start({ flags: ["--mode=alongside"] });
    await waitForSlices();
    const churn = await startChurn(env);
    onTestFinished(churn.stop);
    await churn.waitForReplacement();
    expect(env.proxy.writes()).toEqual([]);
    expect(await admin.find("Endpoints", env.ref("web"))).toBeDefined();

    await setSelector(null, "app in (web,canary),!draining");
    await waitForSoleManager("slicekeeper");
    await churn.waitForReplacement();
    await churn.pause();
    await waitUntil(async () => {
      const pods = await admin.list("Pod", { namespace });
      const listed = env.getSlices("slicekeeper").flatMap(({ endpoints }) => endpoints);
      expect(listed.map(({ addresses }) => addresses[0]).sort()).toEqual(
        pods.flatMap(({ status }) => status.podIPs.map(({ ip }) => ip)).sort(),
      );
    });
    await waitForSoleManager("slicekeeper");
    expect(await admin.find("Endpoints", env.ref("web"))).toBeUndefined();

    churn.resume();
    await churn.waitForReplacement();
    await setSelector({ app: "web" }, null);
    await waitForSoleManager(MANAGERS.slices);
    await churn.stop();
    await waitForSlices();
    expect(env.watcher.gaps).toEqual([]);
  });

  test("the default mode reports the second writer, and writes stop when churn stops", async ({
    env,
    onTestFinished,
  }) => {
    const { admin, namespace } = env;
    const program = await env.startWithService(8, DUAL_STACK);
    const churn = await startChurn(env);
    onTestFinished(churn.stop);
    await churn.waitForReplacement();
    // Both writers race to create the slices of a new Service.
    await env.addService({ selector: { app: "web" } }, "contested");
    await churn.waitForReplacement();
    await churn.stop();

    expect((await program.metrics())("slicekeeper_second_writer_writes_total")).toBeGreaterThan(0);
    expect(program.lines.join("\n")).toContain("append ,-endpointslice-controller");
    await waitUntil(async () => (await program.metrics())("slicekeeper_services_yielding") === 0, 90_000);
    await env.waitForConvergence();

    const listPublishedObjects = () =>
      Promise.all(["EndpointSlice", "Endpoints"].map((kind) => admin.list(kind, { namespace })));
    const [before, writes] = [await listPublishedObjects(), env.proxy.writes()];
    expect(await env.waitUntilIdle()).toEqual(writes);
    expect(await listPublishedObjects()).toEqual(before);
    expect(env.watcher.gaps).toEqual([]);
  });
});
