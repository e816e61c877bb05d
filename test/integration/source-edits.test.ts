import { expect, test } from "vitest";
import { service } from "../../src/testing/index.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";

const getEventReasons = ({ cluster }) => cluster.objects("Event").map(({ reason }) => reason);

test.for([5000, 1500, 400])(
  "an annotation of a user-managed Endpoints that is renewed every %i ms is mirrored, with no warning",
  async (intervalMs) => {
    const env = createMemoryEnv();
    env.cluster.apply(service("db", { selector: null }));
    const renew = (renewTime) =>
      env.cluster.apply({
        kind: "Endpoints",
        metadata: { ...ref("db"), annotations: { renewTime } },
        subsets: [{ addresses: [{ ip: "10.9.0.1" }], ports: [{ name: "http", port: 80 }] }],
      });
    renew("0");
    await env.start();
    const lagCounts = [];
    for (let count = 1; count <= 150; count++) {
      renew(`${count}`);
      await env.clock.advance(intervalMs);
      lagCounts.push(count - Number(env.getSlices()[0].metadata.annotations.renewTime));
    }
    // Renewals within 1 s of a controller write are treated as a possible write loop, until one arrives later
    // than that.
    expect(Math.max(...lagCounts)).toBe(intervalMs > 1000 ? 0 : 2);
    expect(getEventReasons(env)).toEqual([]);
  },
);

test("a Service label that changes every 5 s is copied, with no warning", async () => {
  const env = createMemoryEnv();
  env.cluster.apply(service("web"));
  env.putPods(2);
  await env.start();
  for (let count = 1; count <= 100; count++) {
    env.cluster.apply(service("web", { labels: { heartbeat: `${count}` } }));
    await env.clock.advance(5000);
    expect(env.findMismatches()).toEqual([]);
  }
  expect(getEventReasons(env)).toEqual([]);
});
