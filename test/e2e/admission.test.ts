import { describe, expect, onTestFinished } from "vitest";
import { endpoints, podIP } from "../../src/testing/builders.ts";
import { test } from "../support/env/real-test.ts";
import {
  containsAnyAddress,
  createRejectingAdmission,
  getListedAddresses,
  getPorts,
  MUTATIONS,
} from "../support/faults/admission.ts";
import { applyPolicy, startMutatingWebhook } from "../support/faults/webhook.ts";
import { runCli } from "../support/fixtures/inspection.ts";
import { MANAGERS } from "../support/oracle/facts.ts";
import { waitUntil } from "../support/wait.ts";

const getPodIps = (...indexes) => indexes.map((index) => podIP(index)).sort();
const getReadyAddresses = (slices) =>
  slices
    .flatMap((slice) =>
      (slice.endpoints ?? []).flatMap((endpoint) => (endpoint.conditions.ready ? endpoint.addresses : [])),
    )
    .sort();

/** Waits until exactly the pods with `indexes` are ready in the slices and the Endpoints of `web`. */
const waitForReadyPods = (env, ...indexes) =>
  waitUntil(async () => {
    expect(getReadyAddresses(env.getSlices())).toEqual(getPodIps(...indexes));
    const { subsets } = await env.admin.get("Endpoints", env.ref("web"));
    expect(subsets.flatMap(({ addresses = [] }) => addresses.map(({ ip }) => ip)).sort()).toEqual(
      getPodIps(...indexes),
    );
  });

/** Builds a CEL expression that is false for a slice or an Endpoints that lists `ip`. */
const buildExcludeAddressRule = (ip: string) => `
  (!has(object.endpoints) || object.endpoints == null || object.endpoints.all(e, !("${ip}" in e.addresses))) &&
  (!has(object.subsets) || object.subsets.all(s,
    (!has(s.addresses) || s.addresses.all(a, a.ip != "${ip}")) &&
    (!has(s.notReadyAddresses) || s.notReadyAddresses.all(a, a.ip != "${ip}"))))`;

async function runExplain(plane, env) {
  const args = ["explain", "web", "-n", env.namespace, `--kubeconfig=${plane.kubeconfig}`];
  return (await runCli(args)).output;
}

describe.concurrent("mutating admission", () => {
  test("with a webhook that adds appProtocol, a withdrawal is published in one slice and writes then stop", async ({
    plane,
    env,
  }) => {
    const stop = await startMutatingWebhook(plane, env.namespace, MUTATIONS.appProtocol());
    await Promise.all([env.addService(), env.addPods(3)]);
    await env.start();
    await waitForReadyPods(env, 0, 1, 2);
    await env.setReady("web-0", false);
    await waitForReadyPods(env, 1, 2);
    // One create and one update of each kind, plus possible retries under load.
    expect((await env.waitUntilIdle()).length).toBeLessThanOrEqual(6);
    expect(env.getSlices().map(getListedAddresses)).toEqual([expect.objectContaining({ length: 3 })]);
    expect(await env.listEventReasons()).toEqual(["WriteAltered"]);
    expect(await runExplain(plane, env)).toMatch(/WriteAltered at .* alters \w+ writes/);
    stop();
    await env.waitForConvergence();
    env.assertNoGapOrDuplicate();
  });

  test.for(["allReady", "dropAddress", "replaceAddress", "portNumber"])(
    "changes by the %s webhook are repaired after it stops, including in mirrored slices",
    async (name, { plane, env }) => {
      const { admin, namespace } = env;
      await env.startWithService(3);
      const stop = await startMutatingWebhook(plane, namespace, MUTATIONS[name](podIP(1)));
      await env.setReady("web-0", false);
      await env.addService({ selector: null }, "db");
      await admin.create(endpoints("db", { namespace, ready: getPodIps(1, 2), notReady: getPodIps(3) }));
      await waitUntil(async () =>
        expect(await env.listEventReasons()).toEqual(["WriteAltered", "WriteAltered"]),
      );
      expect((await env.waitUntilIdle()).length).toBeLessThan(20);
      expect([env.getSlices().length, env.getSlices(MANAGERS.mirrored).length]).toEqual([1, 1]);
      stop();
      await env.waitForConvergence();
    },
  );
});

describe.concurrent("validating admission", () => {
  test("if a policy rejects one address without naming a field, only that address is omitted and withdrawals are published", async ({
    plane,
    env,
  }) => {
    await env.startWithService(3);
    const removePolicy = await applyPolicy(plane, env.namespace, buildExcludeAddressRule(podIP(3)));
    await env.addPods(2);
    await env.setReady("web-0", false);
    await waitForReadyPods(env, 1, 2, 4);
    await waitUntil(async () => expect(await env.listEventReasons()).toEqual(["WriteRefused"]));
    expect(await runExplain(plane, env)).toContain(`refuses (${podIP(3)})`);
    await removePolicy();
    await env.waitForConvergence();
  });

  test("withdrawals are published if a policy rejects an already published address", async ({
    plane,
    env,
  }) => {
    await env.startWithService(3);
    await applyPolicy(plane, env.namespace, buildExcludeAddressRule(podIP(2)));
    await env.setReady("web-0", false);
    await waitForReadyPods(env, 1);
  });

  test("an address for which a webhook returns 500 is omitted from the mirrored slice", async ({
    plane,
    env,
  }) => {
    const { admin, namespace } = env;
    const stop = await startMutatingWebhook(
      plane,
      namespace,
      createRejectingAdmission(containsAnyAddress(podIP(1)), 500),
    );
    await env.addService({ selector: null }, "db");
    await admin.create(endpoints("db", { namespace, ready: getPodIps(0, 1, 2) }));
    await env.start();
    await waitUntil(() =>
      expect(getReadyAddresses(env.getSlices(MANAGERS.mirrored))).toEqual(getPodIps(0, 2)),
    );
    stop();
    await env.waitForConvergence();
  });

  test("while a new port is rejected, withdrawals are published with the old port", async ({
    plane,
    env,
  }) => {
    await env.startWithService(3);
    const hasPort = ({ object }) => getPorts(object).some(({ port }) => port === 22);
    const stop = await startMutatingWebhook(plane, env.namespace, createRejectingAdmission(hasPort));
    await env.admin.patch("Service", env.ref("web"), {
      spec: { ports: [{ name: "http", port: 80, targetPort: 22 }] },
    });
    await env.setReady("web-0", false);
    await waitForReadyPods(env, 1, 2);
    stop();
    await env.waitForConvergence();
  });

  test("a slice whose deletion is rejected has no ready endpoint", async ({ plane, env }) => {
    await env.startWithService(3, {}, { flags: ["--max-endpoints-per-slice=1"] });
    const stop = await startMutatingWebhook(
      plane,
      env.namespace,
      createRejectingAdmission(({ verb }) => verb === "delete"),
    );
    await env.admin.delete("Pod", env.ref("web-0"));
    await waitForReadyPods(env, 1, 2).finally(stop);
  });
});

describe("quotas", () => {
  async function applySliceQuota(plane, { admin, namespace, ref }, maxSliceCount: number) {
    const manager = plane.startControllerManager({ controllers: ["resourcequota-controller"] });
    onTestFinished(() => manager.kill());
    const hard = { "count/endpointslices.discovery.k8s.io": `${maxSliceCount}` };
    await admin.create({ kind: "ResourceQuota", metadata: { namespace, name: "slices" }, spec: { hard } });
    await waitUntil(
      async () => Object.keys((await admin.get("ResourceQuota", ref("slices"))).status?.used ?? {}).length,
    );
  }

  test("all 101 pods are published within a quota of 4 slices", async ({ plane, env }) => {
    await applySliceQuota(plane, env, 4);
    await env.startWithService(101);
    expect(getReadyAddresses(env.getSlices())).toHaveLength(101);
    await waitUntil(async () => expect(await runExplain(plane, env)).toContain("exceeded quota"));
    env.assertNoGapOrDuplicate();
  });

  test("a large Service frees slice quota for its second IP family and for another Service", async ({
    plane,
    env,
  }) => {
    await applySliceQuota(plane, env, 6);
    await env.startWithService(120);
    await env.admin.patch("Service", env.ref("web"), { spec: { ipFamilyPolicy: "RequireDualStack" } });
    await env.addService({}, "late");
    await env.waitForConvergence();
    expect(env.watcher.gaps).toEqual([]);
  });
});
