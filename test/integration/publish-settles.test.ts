import { expect, test } from "vitest";
import { podIP, service } from "../../src/testing/index.ts";
import { createMemoryEnv } from "../support/env/memory-env.ts";
import { containsAnyAddress, createRejectingAdmission, MUTATIONS } from "../support/faults/admission.ts";

const buildBackends = (count, firstIndex = 0, port = 5433) =>
  Array.from({ length: count }, (_, offset) => ({
    id: `vm-${firstIndex + offset}`,
    address: podIP(firstIndex + offset),
    ports: { pg: port },
  }));

async function startHost() {
  const env = createMemoryEnv();
  env.cluster.apply(service("db", { selector: null, ports: [{ name: "pg", protocol: "TCP", port: 5432 }] }));
  const { controller, faultyCluster } = await env.start({
    controllers: [],
    managedBy: "inventory.example.com",
  });
  return { ...env, controller, faultyCluster };
}

test.for([
  ["a webhook adds a label", MUTATIONS.label(), 3],
  ["a policy rejects one address", createRejectingAdmission(containsAnyAddress(podIP(1))), 2],
])("publish resolves while %s", async ([, admission, expectedCount]) => {
  const { cluster, clock, controller, getPublishedEndpoints } = await startHost();
  cluster.admit(admission);
  let publishedCount = -1;
  void controller
    .publish("default/db", buildBackends(3))
    .then(() => (publishedCount = getPublishedEndpoints().length));
  await clock.advance(1000);
  expect(publishedCount).toBe(expectedCount);
});

test("publish resolves as soon as a create whose reply was lost is found", async () => {
  const { clock, controller, faultyCluster, getPublishedEndpoints } = await startHost();
  faultyCluster.setLag("EndpointSlice", 60_000);
  faultyCluster.fault = ({ verb, kind }) =>
    verb === "create" && kind === "EndpointSlice" ? { loseReplyAfterMs: 10 } : undefined;
  let publishedCount = -1;
  void controller
    .publish("default/db", buildBackends(3))
    .then(() => (publishedCount = getPublishedEndpoints().length));
  await clock.advance(2000);
  expect(publishedCount).toBe(3);
});
