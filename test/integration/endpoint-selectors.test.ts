import { expect, onTestFinished, test, vi } from "vitest";
import { connect } from "../../src/client/rest-client.ts";
import { silentLogger } from "../../src/util/logger.ts";
import { createMemoryEnv } from "../support/env/memory-env.ts";
import { buildKubeconfig, startStubServer, writeFile } from "../support/faults/stub-server.ts";

const resolveServed = async () => ["v1alpha1"];

test.each([
  ["they are served", {}, resolveServed, 1],
  ["they are not served", {}, async () => [], 0],
  ["discovery fails", {}, () => Promise.reject(new Error("unavailable")), 0],
  ["discovery hangs", {}, () => new Promise(() => {}), 0],
  ["the mode is alongside", { mode: "alongside" }, resolveServed, 0],
  ["only Endpoints are reconciled", { controllers: ["endpoints-controller"] }, resolveServed, 0],
])("warnings about endpointselectors if %s", async (_, options, getServedVersions, expectedCount) => {
  const warn = vi.fn();
  const { controller } = await createMemoryEnv().start(
    { ...options, logger: { ...silentLogger, warn } },
    (faultyCluster) => Object.assign(faultyCluster, { getServedVersions }),
  );
  expect(controller.ready).toBe(true);
  expect(warn.mock.calls.filter(([, message]) => message.includes("endpointselectors"))).toHaveLength(
    expectedCount,
  );
});

test("discovery finds a resource in a version that is not the preferred one", async () => {
  const documents = {
    "/apis/discovery.k8s.io": { versions: [{ version: "v1" }, { version: "v1alpha1" }] },
    "/apis/discovery.k8s.io/v1": { resources: [{ name: "endpointslices" }] },
    "/apis/discovery.k8s.io/v1alpha1": { resources: [{ name: "endpointselectors" }] },
  };
  const server = await startStubServer(({ url }, response) =>
    response.writeHead(200, { "Content-Type": "application/json" }).end(JSON.stringify(documents[url])),
  );
  const api = await connect({
    kubeconfig: writeFile(buildKubeconfig({ server: server.url, "insecure-skip-tls-verify": true })),
  });
  onTestFinished(() => {
    api.close();
    server.stop();
  });
  const { signal } = new AbortController();
  expect(await api.getServedVersions("discovery.k8s.io", "endpointselectors", signal)).toEqual(["v1alpha1"]);
});
