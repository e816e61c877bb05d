import { describe, expect } from "vitest";
import { endpoints } from "../../src/testing/builders.ts";
import { test } from "../support/env/real-test.ts";
import { LABELS, MANAGERS } from "../support/oracle/facts.ts";
import { waitUntil } from "../support/wait.ts";

const DUAL_STACK = { ipFamilies: ["IPv4", "IPv6"] };

const getAddressTypes = (slices) => slices.map(({ addressType }) => addressType).sort();

/**
 * Removes the selector and waits until writes stop. Returns a getter of the remaining slices' address types.
 */
async function removeSelector(env) {
  await env.admin.patch("Service", env.ref("web"), { spec: { selector: null } });
  await env.waitUntilIdle();
  return () => getAddressTypes(env.getSlices());
}

describe.concurrent("when a Service loses its selector", () => {
  test("its slices are deleted once the mirrored slices cover them, with no gap", async ({ env }) => {
    await env.startWithService(3);
    const getRemainingTypes = await removeSelector(env);
    await waitUntil(() => expect(getRemainingTypes()).toEqual([]));
    await env.waitForConvergence();
    expect(env.getSlices(MANAGERS.mirrored)[0].endpoints).toHaveLength(3);
    expect(env.watcher.gaps).toEqual([]);
  });

  test("its slices stay while the mirrored slice's create is forbidden", async ({ env }) => {
    await env.startWithService(3);
    const create = { verb: "create", resource: "endpointslices" };
    const allow = env.proxy.inject(create, { status: 403 });
    await env.admin.patch("Service", env.ref("web"), { spec: { selector: null } });
    await waitUntil(() => env.proxy.requests({ ...create, status: 403 }).length >= 3);
    expect(env.getSlices()).toHaveLength(1);

    allow();
    await waitUntil(() => expect(env.getSlices()).toEqual([]));
    expect(env.watcher.gaps).toEqual([]);
  });

  test("its slices stay if the mirroring limit omits ready addresses", async ({ env }) => {
    await env.startWithService(3, {}, { flags: ["--mirroring-max-endpoints-per-subset=2"] });
    const getRemainingTypes = await removeSelector(env);
    await env.waitForConvergence({ maxEndpointsPerSubset: 2 });
    expect(getRemainingTypes()).toEqual(["IPv4"]);
    expect(env.watcher.gaps).toEqual([]);
  });

  test.for([
    [
      "an Endpoints",
      ({ admin, ref }) =>
        admin.patch("Endpoints", ref("web"), { subsets: endpoints("web", { ready: ["192.0.2.1"] }).subsets }),
    ],
    [
      "a slice",
      ({ admin, ref }) =>
        admin.create({
          kind: "EndpointSlice",
          metadata: { ...ref("by-hand"), labels: { [LABELS.service]: "web", [LABELS.sliceManager]: "user" } },
          addressType: "IPv6",
          endpoints: [{ addresses: ["2001:db8::1"] }],
        }),
    ],
  ])("the second family stays until the user writes %s", async ([, write], { env }) => {
    await env.startWithService(3, DUAL_STACK);
    const getRemainingTypes = await removeSelector(env);
    await waitUntil(() => expect(getRemainingTypes()).toEqual(["IPv6"]));
    expect(getAddressTypes(env.getSlices(MANAGERS.mirrored))).toEqual(["IPv4"]);
    expect(env.watcher.gaps).toEqual([]);

    await write(env);
    await waitUntil(() => expect(getRemainingTypes()).toEqual([]));
    await env.waitForConvergence();
  });

  test("and regains it, the mirrored slices are replaced with no gap", async ({ env }) => {
    await env.startWithService(3);
    const getRemainingTypes = await removeSelector(env);
    await waitUntil(() => expect(getRemainingTypes()).toEqual([]));
    await env.admin.patch("Service", env.ref("web"), { spec: { selector: { app: "web" } } });
    await env.waitForConvergence();
    expect(env.watcher.gaps).toEqual([]);
  });
});
