import { describe, expect } from "vitest";
import { endpoints, podIP, service } from "../../src/testing/builders.ts";
import { test } from "../support/env/real-test.ts";
import { getListedAddresses } from "../support/faults/admission.ts";
import { runCli } from "../support/fixtures/inspection.ts";
import { LABELS, MANAGERS } from "../support/oracle/facts.ts";
import { waitUntil } from "../support/wait.ts";

const TRIGGER_TIME_ANNOTATION = "endpoints.kubernetes.io/last-change-trigger-time";

/** Calls `react` on each write of `kind` until the Events have `reasons` and writes pause. Returns the write count. */
async function reactToWrites(env, kind, reasons, react) {
  let writeCount = 0;
  const watch = await env.admin.watch(kind, { namespace: env.namespace }, (type, object) => {
    if (type !== "DELETED" && Promise.resolve(react(object)).catch(() => {})) writeCount++;
  });
  await waitUntil(async () => expect(await env.listEventReasons()).toEqual(reasons));
  // Without backoff, the writes would never stop.
  await env.waitUntilIdle(2000);
  watch.stop();
  return writeCount;
}

describe.concurrent("write conflicts and write loops", () => {
  test.for(["Endpoints", "EndpointSlice"])(
    "writes back off if a tool deletes the %s whenever it is created",
    async (kind, { env }) => {
      const program = await env.startWithService(3);
      const createCount = await reactToWrites(env, kind, ["WriteDisputed"], ({ metadata }) =>
        env.admin.delete(kind, metadata),
      );
      expect(createCount).toBeLessThan(20);
      expect((await program.metrics())("slicekeeper_services_obstructed", { cause: "disputed" })).toBe(1);
      await env.waitForConvergence();
    },
  );

  test("writes back off if a tool keeps adding a label, and a withdrawal is still published", async ({
    env,
  }) => {
    await env.startWithService(3);
    const addLabel = ({ metadata }) =>
      env.admin.patch("EndpointSlice", metadata, { metadata: { labels: { theirs: "yes" } } });
    expect(await reactToWrites(env, "EndpointSlice", [], addLabel)).toBeLessThan(40);
    expect(await env.listEventReasons()).toEqual([]);
    await env.setReady("web-0", false);
    await env.waitForConvergence();
  });

  test("writes back off if a tool labels the Service after each slice write", async ({ env }) => {
    await env.startWithService(3);
    const recordVersion = ({ metadata }) =>
      env.admin.patch("Service", env.ref("web"), {
        metadata: { labels: { seen: metadata.resourceVersion } },
      });
    expect(await reactToWrites(env, "EndpointSlice", ["WriteLoop"], recordVersion)).toBeLessThan(60);
  });

  test("writes back off if a tool annotates a mirrored Endpoints after each slice write", async ({ env }) => {
    await env.addService({ selector: null });
    await env.admin.create(endpoints("web", { namespace: env.namespace, ready: ["192.0.2.1"] }));
    await env.start();
    const recordVersion = ({ metadata }) =>
      env.admin.patch("Endpoints", env.ref("web"), {
        metadata: { annotations: { seen: metadata.resourceVersion } },
      });
    expect(await reactToWrites(env, "EndpointSlice", ["WriteLoop"], recordVersion)).toBeLessThan(60);
  });
});

describe.concurrent("a second writer", () => {
  const getYieldingCount = async (program) => (await program.metrics())("slicekeeper_services_yielding");
  const updateAsBuiltIn = ({ admin, namespace }, slice) => {
    const path = `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices/${slice.metadata.name}`;
    return admin.send("PUT", `${path}?fieldManager=kube-controller-manager`, slice);
  };

  test("is not reported for an annotation on an inherited Endpoints", async ({ env }) => {
    const { admin, namespace } = env;
    const first = await env.startWithService(3);
    await first.kill();
    const { metadata } = await admin.get("Endpoints", env.ref("web"));
    const managedFields = [{ ...metadata.managedFields[0], manager: "kube-controller-manager" }];
    await admin.patch("Endpoints", { namespace, name: "web" }, { metadata: { managedFields } });
    const program = await env.start();
    await admin.patch("Endpoints", env.ref("web"), { metadata: { annotations: { note: "theirs" } } });
    await env.waitUntilIdle();
    expect(await getYieldingCount(program)).toBe(0);
    await env.addPods(1);
    await env.waitForConvergence();
    expect(await env.listEventReasons()).toEqual([]);
  });

  test("is not reported if kube-controller-manager changes only metadata, as its garbage collector does", async ({
    env,
  }) => {
    const program = await env.startWithService(3);
    const [slice] = env.getSlices();
    await updateAsBuiltIn(env, {
      ...slice,
      metadata: { ...slice.metadata, labels: { ...slice.metadata.labels, a: "b" } },
    });
    await env.waitForConvergence();
    expect([await env.listEventReasons(), await getYieldingCount(program)]).toEqual([[], 0]);
  });

  test("is reported if it writes addresses, even if the slice has no managedFields", async ({ env }) => {
    await env.startWithService(3);
    const slice = await env.admin.patch("EndpointSlice", env.getSlices()[0].metadata, {
      metadata: { managedFields: [{}] },
    });
    const metadata = {
      ...slice.metadata,
      annotations: { [TRIGGER_TIME_ANNOTATION]: "2031-01-01T00:00:00Z" },
    };
    const written = await updateAsBuiltIn(env, { ...slice, metadata, endpoints: slice.endpoints.slice(1) });
    expect(written.metadata.managedFields).toBeUndefined();
    await waitUntil(async () => expect(await env.listEventReasons()).toEqual(["SecondWriter"]));
    await env.waitForConvergence();
  });
});

describe.concurrent("restores", () => {
  /** Restores an object as a backup tool does: creates it, then patches in the old managedFields. */
  async function restore({ admin }, { kind, apiVersion, metadata, ...content }, keepsOwners) {
    const { namespace, name, labels, annotations, managedFields } = metadata;
    const ownerReferences = keepsOwners ? metadata.ownerReferences : undefined;
    await admin.create({
      kind,
      apiVersion,
      ...content,
      metadata: { namespace, name, labels, annotations, ownerReferences },
    });
    const old = managedFields?.map((entry) => ({ ...entry, manager: "kube-controller-manager" }));
    await admin.patch(kind, metadata, { metadata: { managedFields: old } }).catch(() => {});
  }

  test.for([
    ["before", "stale"],
    ["before", "no"],
    ["after", "stale"],
    ["after", "no"],
  ])(
    "a slice restored %s its Service with %s owners lists no deleted pod",
    async ([order, owners], { env }) => {
      const { admin } = env;
      await env.startWithService(3);
      const slice = await admin.get("EndpointSlice", env.getSlices()[0].metadata);
      await admin.delete("Service", env.ref("web"));
      await admin.delete("EndpointSlice", slice.metadata);
      await admin.delete("Pod", env.ref("web-0"));
      if (order === "after") await env.addService().then(() => env.waitForConvergence());
      await restore(env, slice, owners === "stale");
      if (order === "before") await env.addService();
      await env.waitForConvergence();
      expect(env.getSlices().flatMap(getListedAddresses).sort()).toEqual([podIP(1), podIP(2)]);
      expect(await env.listEventReasons()).toEqual([]);
    },
  );

  test("a mirrored slice restored before its Endpoints is adopted, and loses its stale addresses", async ({
    env,
  }) => {
    const { admin, namespace } = env;
    const labels = { [LABELS.service]: "db", [LABELS.sliceManager]: MANAGERS.mirrored };
    const listed = ["192.0.2.1", "192.0.2.2"].map((ip) => ({ addresses: [ip], conditions: { ready: true } }));
    await env.start();
    await admin.create({
      kind: "EndpointSlice",
      metadata: { ...env.ref("db-old"), labels },
      addressType: "IPv4",
      endpoints: listed,
    });
    await env.addService({ selector: null }, "db");
    await waitUntil(async () => expect(await env.listEventReasons()).toEqual(["UnownedSliceKept"]));
    await admin.create(endpoints("db", { namespace, ready: ["192.0.2.1"] }));
    await env.waitForConvergence();
    expect(env.getSlices(MANAGERS.mirrored).flatMap(getListedAddresses)).toEqual(["192.0.2.1"]);
  });

  test("check lists exactly the slices that a takeover deletes", async ({ plane, env }) => {
    const { admin, namespace } = env;
    await (await env.startWithService(3)).kill();
    const slice = await admin.get("EndpointSlice", env.getSlices()[0].metadata);
    const copySlice = (name, changes = {}) => ({
      ...slice,
      ...changes,
      metadata: { ...slice.metadata, name },
    });
    await restore(env, copySlice("web-restored"), false);
    await restore(env, copySlice("web-zzz-empty", { endpoints: [] }), true);
    const args = ["check", "-n", namespace, `--kubeconfig=${plane.kubeconfig}`, "--wait=0s", "-o", "json"];
    const { deletions } = JSON.parse((await runCli(args)).output);
    expect(deletions.map(({ object }) => object)).toEqual([
      "endpointslice/web-restored",
      "endpointslice/web-zzz-empty",
    ]);
    await env.start();
    await waitUntil(() =>
      expect(env.getSlices().map(({ metadata }) => metadata.name)).toEqual([slice.metadata.name]),
    );
  });
});

describe.concurrent("consumer requirements", () => {
  test.for([56, 57, 63])(
    "a Service name of %i characters gives slice names of at most 63",
    async (length, { env }) => {
      const names = ["a", "b"].map((last) => "w".repeat(length - 1) + last);
      for (const name of names)
        await env.admin.create(service(name, { namespace: env.namespace, selector: { app: "web" } }));
      await env.addPods(2);
      await env.start();
      await env.waitForConvergence();
      expect(env.getSlices().map(({ metadata }) => metadata.name.length)).toEqual([63, 63]);
    },
  );

  test("an existing longer slice name is kept", async ({ env }) => {
    await (await env.startWithService(2)).kill();
    const slice = await env.admin.get("EndpointSlice", env.getSlices()[0].metadata);
    const name = "web-".padEnd(70, "w");
    await env.admin.create({
      ...slice,
      metadata: { ...slice.metadata, name, uid: undefined, resourceVersion: undefined },
    });
    await env.admin.delete("EndpointSlice", slice.metadata);
    await env.start();
    await env.addPods(1);
    await env.waitForConvergence();
    expect(env.getSlices().map(({ metadata }) => metadata.name)).toEqual([name]);
  });

  test("a slice has the Service's generateName, one owner, and one address for each endpoint", async ({
    env,
  }) => {
    await env.startWithService(2, { ipFamilies: ["IPv4", "IPv6"] });
    const endpoint = { addresses: [expect.any(String)], targetRef: { kind: "Pod" } };
    const slice = {
      metadata: { generateName: "web-", ownerReferences: [{ controller: true }] },
      endpoints: [endpoint, endpoint],
    };
    expect(env.getSlices()).toMatchObject([slice, slice]);
  });
});
