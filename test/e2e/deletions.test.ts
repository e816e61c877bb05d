import { describe, expect } from "vitest";
import { endpoints } from "../../src/testing/builders.ts";
import { RUNTIME_NAMES } from "../support/env/program.ts";
import { test } from "../support/env/real-test.ts";
import { LABELS, MANAGERS } from "../support/oracle/facts.ts";

describe.for(RUNTIME_NAMES)("on %s", (runtime) => {
  test("a manually created slice with the built-in controller's label is not modified", async ({ env }) => {
    await env.addService({ selector: null }, "db");
    for (const [name, manager] of Object.entries({ copied: MANAGERS.slices, theirs: "mesh.example.com" })) {
      await env.admin.create({
        kind: "EndpointSlice",
        metadata: { ...env.ref(name), labels: { [LABELS.service]: "db", [LABELS.sliceManager]: manager } },
        addressType: "IPv4",
        endpoints: [{ addresses: ["192.0.2.1"] }],
      });
    }
    await env.start({ runtime });
    expect(await env.waitUntilIdle()).toEqual([]);
  });

  test("an Endpoints that is restored before its Service is kept, and mirrored", async ({ env }) => {
    const { admin, namespace } = env;
    await env.start({ runtime });
    const { metadata } = await admin.create(endpoints("db", { namespace, ready: ["192.0.2.1"] }));
    const managedFields = [{ ...metadata.managedFields[0], manager: "kube-controller-manager" }];
    const restored = await admin.patch("Endpoints", metadata, { metadata: { managedFields } });
    expect(restored.metadata.managedFields).toEqual(managedFields);
    expect(await env.waitUntilIdle()).toEqual([]);

    await env.addService({ selector: null }, "db");
    await env.waitForConvergence();
    expect(env.getSlices(MANAGERS.mirrored)).toMatchObject([{ endpoints: [{ addresses: ["192.0.2.1"] }] }]);
  });

  test("a manually created Endpoints with no Service is not deleted at startup", async ({ env }) => {
    const annotations = { leader: "db-0", initialize: "7301" };
    await env.admin.create({ kind: "Endpoints", metadata: { ...env.ref("db-config"), annotations } });
    await env.start({ runtime });
    expect(await env.waitUntilIdle()).toEqual([]);
  });
});
