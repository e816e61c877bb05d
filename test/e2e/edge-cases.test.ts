import { describe, expect } from "vitest";
import { endpoints, node } from "../../src/testing/builders.ts";
import { test } from "../support/env/real-test.ts";
import { LABELS, MANAGERS } from "../support/oracle/facts.ts";
import { mapConcurrently, waitUntil } from "../support/wait.ts";

const findEndpoint = (env, name) =>
  env
    .getSlices()
    .flatMap(({ endpoints }) => endpoints ?? [])
    .find(({ targetRef }) => targetRef.name === name);

const annotateService = (env) =>
  env.admin.patch("Service", env.ref("web"), { metadata: { annotations: { note: "edited" } } });

describe.concurrent("large Services", () => {
  test("an Endpoints of 1,003 pods is not rewritten, and lists 998 after five are deleted", async ({
    env,
  }) => {
    const readEndpoints = async () => {
      const { metadata, subsets } = await env.admin.get("Endpoints", env.ref("web"));
      return [subsets[0].addresses.length, metadata.annotations?.["endpoints.kubernetes.io/over-capacity"]];
    };
    await env.startWithService(1003);
    expect(await readEndpoints()).toEqual([1000, "truncated"]);
    const writeCount = env.proxy.writes().length;
    await annotateService(env);
    expect(await env.waitUntilIdle()).toHaveLength(writeCount);

    await mapConcurrently([0, 1, 500, 999, 1002], (index) =>
      env.admin.delete("Pod", env.ref(`web-${index}`)),
    );
    await env.waitForConvergence();
    expect(await readEndpoints()).toEqual([998, undefined]);
  });

  test("a targetPort change on 150 pods causes no gap or duplicate", async ({ env }) => {
    const buildPorts = (targetPort) => [{ port: 80, targetPort }];
    await env.startWithService(150, { ports: buildPorts(80) });
    await env.admin.patch("Service", env.ref("web"), { spec: { ports: buildPorts(81) } });
    await env.waitForConvergence();
    expect(new Set(env.getSlices().map(({ ports }) => ports[0].port))).toEqual(new Set([81]));
    env.assertNoGapOrDuplicate();
  });

  test("an annotation on a headless Service with no ports and 150 pods causes no write", async ({ env }) => {
    await env.startWithService(150, { clusterIP: "None", ports: [] });
    const writeCount = env.proxy.writes().length;
    await annotateService(env);
    expect(await env.waitUntilIdle()).toHaveLength(writeCount);
  });
});

describe.concurrent("unusual pods", () => {
  test("two pods that resolve a named port differently cause exactly two slice creates", async ({ env }) => {
    await env.addService({ ports: [{ port: 80, targetPort: "http" }] });
    for (const containerPort of [8080, 9090])
      await env.addPods(1, { ports: [{ name: "http", containerPort }] });
    await env.start();
    await env.waitForConvergence();
    for (const ready of [false, true]) {
      await Promise.all([env.setReady("web-0", ready), env.setReady("web-1", ready), annotateService(env)]);
      await env.waitForConvergence();
    }

    const writes = (await env.waitUntilIdle()).filter(({ resource }) => resource === "endpointslices");
    expect(writes.map(({ verb }) => verb).filter((verb) => verb !== "update")).toEqual(["create", "create"]);
    expect(
      env
        .getSlices()
        .map(({ ports }) => ports[0].port)
        .sort(),
    ).toEqual([8080, 9090]);
  });

  test("a pod with a loopback IP is omitted with an Event, and other pods' changes are published", async ({
    env,
  }) => {
    await env.startWithService(2);
    await env.addPods(1, { ip: "127.0.0.3" });
    await env.setReady("web-0", false);
    await env.waitForConvergence();
    expect(findEndpoint(env, "web-2")).toBeUndefined();
    expect(findEndpoint(env, "web-0").conditions.ready).toBe(false);
    await waitUntil(async () => {
      const events = await env.admin.list("Event", { namespace: env.namespace });
      expect(events).toContainEqual(
        expect.objectContaining({ type: "Warning", message: expect.stringContaining("127.0.0.3") }),
      );
    });
  });

  test("a pod with an IP and no node does not block other pods in slices or Endpoints", async ({ env }) => {
    await env.startWithService(2);
    await env.addPods(1, { node: null });
    await env.setReady("web-0", false);
    await env.waitForConvergence();
    const { subsets } = await env.admin.get("Endpoints", env.ref("web"));
    expect(subsets[0].notReadyAddresses).toMatchObject([{ targetRef: { name: "web-0" } }]);
    expect(findEndpoint(env, "web-0").conditions.ready).toBe(false);
  });

  test("under publishNotReadyAddresses, a pod whose phase alone becomes Failed is removed", async ({
    env,
  }) => {
    await env.addPods(1, { state: "unready" });
    await env.startWithService(2, { publishNotReadyAddresses: true });
    expect(findEndpoint(env, "web-0").conditions.ready).toBe(true);
    await env.admin.patchStatus("Pod", env.ref("web-0"), { phase: "Failed" });
    await env.waitForConvergence();
    expect(findEndpoint(env, "web-0")).toBeUndefined();
  });

  test("a pod is published when its Node is created, and gets a zone and a hint when the Node is labeled", async ({
    env,
  }) => {
    await env.addPods(1, { node: "late" });
    await env.startWithService(2, { trafficDistribution: "PreferClose" });
    expect(findEndpoint(env, "web-0")).toBeUndefined();

    await env.admin.create(node("late"));
    await env.waitForConvergence();
    expect(findEndpoint(env, "web-0").nodeName).toBe("late");

    await env.admin.patch("Node", { name: "late" }, node("late", { zone: "zone-d" }));
    await env.waitForConvergence();
    expect(findEndpoint(env, "web-0")).toMatchObject({
      zone: "zone-d",
      hints: { forZones: [{ name: "zone-d" }] },
    });
  });
});

describe.concurrent("external edits", () => {
  test("a slice that another tool relabels is not modified, and a new slice is created", async ({ env }) => {
    await env.startWithService(3);
    const labels = { [LABELS.service]: "other", [LABELS.sliceManager]: "another-tool" };
    const relabeled = await env.admin.patch("EndpointSlice", env.getSlices()[0].metadata, {
      metadata: { labels },
    });
    await env.waitForConvergence();
    await env.setReady("web-0", false);
    await env.waitForConvergence();
    expect(await env.admin.get("EndpointSlice", relabeled.metadata)).toEqual(relabeled);
  });

  test("a deleted slice with a finalizer is emptied and replaced", async ({ env }) => {
    await env.startWithService(3);
    const [{ metadata }] = env.getSlices();
    const finalizers = ["example.com/hold"];
    await env.admin.patch("EndpointSlice", metadata, { metadata: { finalizers } });
    await env.admin.delete("EndpointSlice", metadata);
    await env.waitForConvergence();
    await env.setReady("web-0", false);
    await env.waitForConvergence();

    await waitUntil(async () => {
      const held = await env.admin.get("EndpointSlice", metadata);
      expect(held).toMatchObject({ metadata: { finalizers }, endpoints: null });
    });
    expect(env.watcher.gaps).toEqual([]);
  });

  test("a manually edited managed Endpoints is repaired", async ({ env }) => {
    await env.startWithService(3);
    const before = await env.admin.get("Endpoints", env.ref("web"));
    const { subsets } = endpoints("web", { ready: ["192.0.2.1"] });
    await env.admin.patch("Endpoints", env.ref("web"), { subsets });
    await env.waitForConvergence();
    expect((await env.admin.get("Endpoints", env.ref("web"))).subsets).toEqual(before.subsets);
  });

  test("after a restart, deleted mirrored and regular slices are recreated", async ({ env }) => {
    const getAllSlices = () => [...env.getSlices(), ...env.getSlices(MANAGERS.mirrored)];
    await env.addService({ selector: null }, "manual");
    await env.admin.create(endpoints("manual", { namespace: env.namespace, ready: ["192.0.2.1"] }));
    await (await env.startWithService(3)).stop();
    await env.start();
    await env.waitUntilIdle();

    await mapConcurrently(getAllSlices(), ({ metadata }) => env.admin.delete("EndpointSlice", metadata));
    await env.waitForConvergence();
    expect(getAllSlices()).toHaveLength(2);
  });
});
