import { expect, test } from "vitest";
import { decodeObject, encodeObject } from "../../../src/api/protobuf/plain.ts";
import { endpoints, node, pod, service } from "../../../src/testing/builders.ts";
import { waitUntil } from "../wait.ts";

const SLICE = "EndpointSlice";
const FINALIZER = "example.com/hold";

const buildSlice = (name, metadata = {}, content = {}) => ({
  kind: SLICE,
  metadata: { name, ...metadata },
  addressType: "IPv4",
  ports: [{ name: "", port: 80, protocol: "TCP" }],
  endpoints: [{ addresses: ["10.0.0.1"], conditions: { ready: true } }],
  ...content,
});
const withMetadata = (object, metadata) => ({ ...object, metadata: { ...object.metadata, ...metadata } });
const buildEndpoints = (...ips) => ips.map((ip) => ({ addresses: [ip], conditions: { ready: false } }));
const getVersion = (object) => Number(object.metadata.resourceVersion);
const getFieldManagers = ({ metadata }, field) =>
  metadata.managedFields.filter(({ fieldsV1 }) => field in fieldsV1).map(({ manager }) => manager);

/** Wraps `cluster` in a client that takes plain objects and is scoped to `namespace`. */
function createPlainClient(cluster, namespace) {
  const getRef = ({ metadata }) => ({ namespace, name: metadata.name ?? "" });
  const write = (verb) => async (object) => {
    const bytes = encodeObject(object.kind, withMetadata(object, { namespace }));
    return decodeObject(object.kind, await cluster[verb](object.kind, getRef(object), bytes));
  };
  return {
    namespace,
    create: write("create"),
    update: write("update"),
    dryRun: (verb, object) =>
      cluster.dryRun(
        verb,
        object.kind,
        getRef(object),
        encodeObject(object.kind, withMetadata(object, { namespace })),
      ),
    async get(kind, name) {
      let found: ReturnType<typeof decodeObject> | undefined;
      await cluster.list(kind, { namespace, name, limit: 1 }, (bytes) => {
        found = decodeObject(kind, bytes);
      });
      return found;
    },
    getObject: async (kind, name) => decodeObject(kind, await cluster.get(kind, { namespace, name })),
    async remove(object) {
      const { uid, resourceVersion } = object.metadata;
      const terminating = await cluster.delete(object.kind, getRef(object), { uid, resourceVersion });
      return terminating && decodeObject(object.kind, terminating);
    },
    async list(page = {}, kind = SLICE) {
      const items = [];
      const visit = (bytes) => items.push(decodeObject(kind, bytes));
      const end = await cluster.list(kind, { namespace, limit: 100, ...page }, visit);
      return { ...end, items, names: items.map(({ metadata }) => metadata.name).sort() };
    },
    watch(request) {
      const events = [];
      const abort = new AbortController();
      const onEvent = (type, bytes) => events.push({ type, ...decodeObject(SLICE, bytes).metadata });
      const done = cluster.watch(SLICE, { namespace, timeoutSeconds: 60, ...request }, onEvent, abort.signal);
      /** Waits for `count` events other than bookmarks, then closes the watch. */
      async function take(count) {
        const getChanges = () => events.filter(({ type }) => type !== "BOOKMARK");
        await waitUntil(() => getChanges().length >= count);
        abort.abort(new Error("enough"));
        await expect(done).rejects.toThrow("enough");
        return getChanges();
      }
      return { events, done, take };
    },
  };
}

/**
 * Defines the tests of the Cluster behaviour that the controller relies on. `getBackend()` returns the
 * `cluster` and the actions of other clients: `createNamespace`, `terminateNamespace`, `put` (writes an
 * object as the field manager "other") and `compact`. The watch timeout tests take `timeoutSeconds`.
 */
export function defineClusterContractTests(getBackend, { timeoutSeconds = 4 } = {}) {
  let namespaceCount = 0;
  const defineTest = (name, check, run = test.concurrent) =>
    run(name, async () => {
      const namespace = `contract-${++namespaceCount}`;
      await getBackend().createNamespace(namespace);
      await check(createPlainClient(getBackend().cluster, namespace), getBackend());
    });
  const expectApiError = async (promise, code, reason) =>
    expect(await promise.catch((error) => error)).toMatchObject({ name: "ApiError", code, reason });

  defineTest(
    "create assigns a uid and defaults, and a list by name returns the same object",
    async ({ create, get }) => {
      const created = await create(buildSlice("a", {}, { ports: [{ port: 80 }] }));
      expect(created.metadata).toMatchObject({ generation: 1, uid: expect.stringMatching(/^[\da-f-]{36}$/) });
      expect(created.metadata.creationTimestamp).toMatch(/^\d{4}-.*:\d\dZ$/);
      expect(created.ports).toEqual([{ name: "", port: 80, protocol: "TCP" }]);
      expect(await get(SLICE, "a")).toEqual(created);
    },
  );

  defineTest(
    "get returns the object at the resourceVersion of its last write, or 404",
    async ({ create, getObject, remove }) => {
      const created = await create(buildSlice("a"));
      await create(buildSlice("b"));
      expect(await getObject(SLICE, "a")).toEqual(created);
      await remove(created);
      await expectApiError(getObject(SLICE, "a"), 404, "NotFound");
    },
  );

  defineTest("a dry run is validated like a write, and stores nothing", async ({ create, get, dryRun }) => {
    await dryRun("create", buildSlice("a"));
    expect(await get(SLICE, "a")).toBeUndefined();
    const created = await create(buildSlice("a"));
    await dryRun("update", { ...created, endpoints: buildEndpoints("10.9.9.9") });
    await expectApiError(
      dryRun("update", { ...created, endpoints: buildEndpoints("127.0.0.1") }),
      422,
      "Invalid",
    );
    expect(await get(SLICE, "a")).toEqual(created);
  });

  defineTest("name must be unique, and takes precedence over generateName", async ({ create }) => {
    expect((await create(buildSlice("a", { generateName: "b-" }))).metadata.name).toBe("a");
    await expectApiError(create(buildSlice("a")), 409, "AlreadyExists");
    const generated = await create(buildSlice(undefined, { generateName: "b".repeat(70) }));
    expect(generated.metadata.name).toMatch(/^b{58}\w{5}$/);
  });

  defineTest(
    "a deleted slice is not listed, and update and delete return 404",
    async ({ create, get, update, remove }) => {
      const deleted = await create(buildSlice("a"));
      expect(await remove(deleted)).toBeUndefined();
      expect(await get(SLICE, "a")).toBeUndefined();
      await expectApiError(update(deleted), 404, "NotFound");
      await expectApiError(remove(deleted), 404, "NotFound");
    },
  );

  defineTest(
    "content and label changes increment generation, and other metadata changes only resourceVersion",
    async ({ create, update }) => {
      let object = await create(buildSlice("a"));
      const owner = { apiVersion: "v1", kind: "Service", name: "web", uid: "1" };
      for (const [content, metadata, increment] of [
        [{ endpoints: buildEndpoints("10.0.0.1", "10.0.0.2") }, {}, 1],
        [{ endpoints: buildEndpoints("10.0.0.2", "10.0.0.1") }, {}, 1],
        [{ ports: [] }, {}, 1],
        [{}, { labels: { a: "b" } }, 1],
        [{}, { annotations: { a: "b" } }, 0],
        [{}, { ownerReferences: [owner] }, 0],
        [{}, { finalizers: [FINALIZER] }, 0],
      ]) {
        const next = await update(withMetadata({ ...object, ...content }, metadata));
        expect(next.metadata.generation - object.metadata.generation).toBe(increment);
        expect(getVersion(next)).toBeGreaterThan(getVersion(object));
        object = next;
      }
    },
  );

  for (const object of [buildSlice("a"), endpoints("a", { ready: ["10.0.0.2", "10.0.0.1"] })]) {
    const withLabel = (from, value) => withMetadata(from, { labels: { value } });

    defineTest(
      `a no-op update of an ${object.kind} keeps its resourceVersion`,
      async ({ create, update }) => {
        const created = await create(object);
        expect(await update(created)).toEqual(created);
        expect(await update(withMetadata(created, { managedFields: undefined }))).toEqual(created);
      },
    );

    defineTest(
      `a write to an ${object.kind} with a stale resourceVersion or a wrong uid returns 409`,
      async ({ create, update, remove }) => {
        const old = await create(object);
        const current = await update(withLabel(old, "1"));
        for (const stale of [old, withMetadata(current, { uid: "other" })]) {
          await expectApiError(update(withLabel(stale, "2")), 409, "Conflict");
          await expectApiError(remove(stale), 409, "Conflict");
        }
        expect((await update(withLabel(object, "blind"))).metadata.labels).toEqual({ value: "blind" });
      },
    );

    defineTest(
      `the field manager that last changed the addresses of an ${object.kind} owns them`,
      async ({ create, get }, { put }) => {
        const [field, members] =
          object.kind === SLICE
            ? ["endpoints", buildEndpoints("10.0.0.9")]
            : ["subsets", endpoints("a", { ready: ["10.0.0.9"] }).subsets];
        await put(withLabel(await create(object), "1"));
        const relabelled = await get(object.kind, "a");
        expect(getFieldManagers(relabelled, `f:${field}`)).toEqual(["slicekeeper"]);
        await put({ ...relabelled, [field]: members });
        expect(getFieldManagers(await get(object.kind, "a"), `f:${field}`)).toEqual(["other"]);
      },
    );
  }

  defineTest("managedFields stay empty after an update clears them", async ({ create, update }) => {
    const created = await create(buildSlice("a", { managedFields: [{}] }));
    expect(getFieldManagers(created, "f:endpoints")).toEqual(["slicekeeper"]);
    const cleared = await update(withMetadata(created, { managedFields: [{}] }));
    const later = await update({ ...cleared, endpoints: buildEndpoints("10.0.0.2") });
    expect([cleared.metadata.managedFields, later.metadata.managedFields]).toEqual([undefined, undefined]);
  });

  defineTest("an update creates a missing Endpoints, unless it names a uid", async ({ update }) => {
    await expectApiError(update(withMetadata(endpoints("a"), { uid: "other" })), 409, "Conflict");
    const created = await update(withMetadata(endpoints("a"), { resourceVersion: "1" }));
    expect(getVersion(created)).toBeGreaterThan(1);
    expect(created.metadata.generation).toBeUndefined();
  });

  defineTest(
    "a deleted slice with a finalizer stays writable until the finalizer is removed",
    async ({ create, get, update, remove }) => {
      const terminating = await remove(await create(buildSlice("a", { finalizers: [FINALIZER] })));
      expect(terminating.metadata).toMatchObject({ generation: 2, deletionTimestamp: expect.any(String) });
      expect(getVersion(await remove(terminating))).toBe(getVersion(terminating));
      const emptied = await update({ ...terminating, endpoints: [] });
      expect(emptied.endpoints).toBeUndefined();
      await update(withMetadata(emptied, { finalizers: [] }));
      expect(await get(SLICE, "a")).toBeUndefined();
    },
  );

  defineTest("a 422 response names each invalid field", async ({ create, update }) => {
    const getInvalidFields = async (write) => {
      await expectApiError(write, 422, "Invalid");
      return [...new Set(await write.catch(({ causes }) => causes.map(({ field }) => field)))];
    };
    const createInvalid = (content) => getInvalidFields(create(buildSlice("a", {}, content)));
    const getAddressPaths = (...indexes) => indexes.map((i) => `endpoints[${i}].addresses[0]`);
    const v4 = buildEndpoints(
      "127.0.0.3",
      "010.1.2.3",
      "0.0.0.0",
      "169.254.1.1",
      "224.0.0.1",
      "::ffff:10.1.2.3",
      "fd00::1",
    );
    const invalidPaths = getBackend().acceptsOldSpellings
      ? getAddressPaths(0, 2, 3, 4)
      : getAddressPaths(0, 1, 2, 3, 4, 5);
    expect(await createInvalid({ endpoints: v4 })).toEqual([...invalidPaths, "endpoints[6].addresses"]);
    const v6 = buildEndpoints("fd00::1", "FD00:0::1", "::ffff:10.1.2.3", "::1", "::", "fe80::1", "ff02::1");
    expect(await createInvalid({ addressType: "IPv6", endpoints: v6 })).toEqual(
      getAddressPaths(1, 2, 3, 4, 5, 6),
    );
    expect(await createInvalid({ ports: [{ port: 1 }, { port: 2 }] })).toEqual(["ports[1].name"]);
    expect(await createInvalid({ endpoints: buildEndpoints(...Array(1001).fill("10.0.0.1")) })).toEqual([
      "endpoints",
    ]);
    const blank = await createInvalid({
      endpoints: [{ addresses: ["10.0.0.1"], nodeName: "", hostname: "" }],
    });
    expect(blank.sort()).toEqual(["endpoints[0].hostname", "endpoints[0].nodeName"]);

    const created = await create(buildSlice("a", {}, { endpoints: [] }));
    expect(await getInvalidFields(update({ ...created, addressType: "IPv6" }))).toEqual(["addressType"]);
    const source = endpoints("a", { ready: ["FD00:0::1", "127.0.0.1"] });
    expect(await getInvalidFields(create(source))).toEqual(["subsets[0].addresses[1].ip"]);
    expect(await getInvalidFields(create(endpoints("a", { subsets: [{ ports: [{ port: 1 }] }] })))).toEqual([
      "subsets[0]",
    ]);
  });

  defineTest(
    "a terminating namespace rejects only creates",
    async ({ namespace, create, update, remove }, backend) => {
      const created = await create(buildSlice("a"));
      await backend.terminateNamespace(namespace);
      const causes = [{ reason: "NamespaceTerminating" }];
      await waitUntil(() =>
        expect(create(buildSlice(undefined, { generateName: "b-" }))).rejects.toMatchObject({
          code: 403,
          causes,
        }),
      );
      expect(await remove(await update({ ...created, endpoints: [] }))).toBeUndefined();
      await expectApiError(
        createPlainClient(backend.cluster, "absent").create(buildSlice("a")),
        404,
        "NotFound",
      );
    },
  );

  defineTest(
    "a Service gets its defaults, and from 1.37 on its Endpoints outlives it",
    async ({ create, get, remove }, { deletesEndpoints = false }) => {
      const web = await create(service("web", { selector: {}, ports: [{ port: 80 }] }));
      const ports = [{ port: 80, protocol: "TCP", targetPort: 80 }];
      expect(web.spec).toEqual({
        type: "ClusterIP",
        clusterIP: expect.any(String),
        ipFamilies: ["IPv4"],
        internalTrafficPolicy: "Cluster",
        ports,
      });
      await create(endpoints("web"));
      await remove(web);
      expect((await get("Endpoints", "web")) === undefined).toBe(deletesEndpoints);
    },
  );

  defineTest("Pods and Nodes read back as they were built", async ({ namespace, list }, { cluster, put }) => {
    const built = pod("web-1", {
      namespace,
      ip: ["10.0.0.1", "fd00::1"],
      state: "terminating",
      realistic: true,
    });
    await put(built);
    await put(node(namespace, { zone: "a", cpu: "1500m" }));
    const [read] = (await list({}, "Pod")).items;
    const { spec, status } = decodeObject("Pod", encodeObject("Pod", built));
    expect(read).toMatchObject({ spec, status, metadata: { deletionTimestamp: expect.any(String) } });
    expect((await createPlainClient(cluster, "").get("Node", namespace)).status.allocatable).toEqual({
      cpu: "1500m",
    });
  });

  defineTest(
    "a Lease keeps microseconds, and an Event its involvedObject",
    async ({ namespace, create, update }) => {
      const spec = { holderIdentity: "a", leaseDurationSeconds: 5, renewTime: "2026-01-02T03:04:05.000678Z" };
      const lease = await create({ kind: "Lease", metadata: { name: "a" }, spec });
      expect(lease.spec).toEqual(spec);
      expect((await update({ ...lease, spec: { holderIdentity: "" } })).spec).toEqual({ holderIdentity: "" });
      await expectApiError(update(lease), 409, "Conflict");
      const event = { involvedObject: { kind: "Service", namespace, name: "web" }, reason: "Why", count: 2 };
      expect(await create({ kind: "Event", metadata: { name: "a" }, ...event })).toMatchObject(event);
    },
  );

  defineTest("the pages of a list come from one snapshot", async ({ create, remove, list }) => {
    const created = await Promise.all(["a", "b", "c"].map((name) => create(buildSlice(name))));
    const first = await list({ limit: 2 });
    await Promise.all([...created.map(remove), create(buildSlice("d"))]);
    const last = await list({ limit: 2, continue: first.continue });
    expect([first.names.length, [...first.names, ...last.names].sort()]).toEqual([2, ["a", "b", "c"]]);
    expect(last).toMatchObject({ continue: "", resourceVersion: first.resourceVersion });
  });

  defineTest("a list filters by name and by labels", async ({ create, list }) => {
    const labels = { a: { app: "web", track: "canary" }, b: { app: "db" }, c: {} };
    for (const name in labels) await create(buildSlice(name, { labels: labels[name] }));
    expect((await list({ name: "b" })).names).toEqual(["b"]);
    for (const [labelSelector, names] of Object.entries({
      "app=web": ["a"],
      "app!=web": ["b", "c"],
      "app in (web, db),!track": ["b"],
      "app notin (db),app": ["a"],
      constructor: [],
    })) {
      expect((await list({ labelSelector })).names, labelSelector).toEqual(names);
    }
    await expectApiError(list({ labelSelector: "app in web" }), 400, "BadRequest");
  });

  defineTest(
    "a watch delivers every past and future change after its resourceVersion",
    async ({ create, update, remove, watch }) => {
      const first = await create(buildSlice("a"));
      const second = await update({ ...first, endpoints: [] });
      const { take } = watch({ resourceVersion: first.metadata.resourceVersion });
      await remove(await update(second));
      await create(buildSlice("b"));
      const changes = await take(3);
      expect(changes.map(({ type, name }) => `${type} ${name}`)).toEqual([
        "MODIFIED a",
        "DELETED a",
        "ADDED b",
      ]);
      expect(Number(changes[0].resourceVersion)).toBe(getVersion(second));
      expect(Number(changes[1].resourceVersion)).toBeGreaterThan(getVersion(second));
    },
  );

  defineTest(
    "a watch with a label selector delivers DELETED when an object stops matching",
    async ({ create, update, watch }) => {
      const outside = await create(buildSlice("a"));
      const { take } = watch({ resourceVersion: outside.metadata.resourceVersion, labelSelector: "app=web" });
      const inside = await update(withMetadata(outside, { labels: { app: "web" } }));
      const { resourceVersion } = (await update(withMetadata(inside, { labels: { app: "db" } }))).metadata;
      expect(await take(2)).toMatchObject([
        { type: "ADDED" },
        { type: "DELETED", labels: { app: "web" }, resourceVersion },
      ]);
    },
  );

  defineTest("a watch ends at its timeout, after a bookmark", async ({ create, watch }) => {
    const created = await create(buildSlice("a"));
    const { events, done } = watch({ resourceVersion: created.metadata.resourceVersion, timeoutSeconds });
    // The real server sends no bookmark unless the resourceVersion advances while the watch is open.
    await create(buildSlice("b"));
    await waitUntil(() => events.length > 0);
    await create(buildSlice("c"));
    await done;
    expect(events.at(-1).type).toBe("BOOKMARK");
    expect(Number(events.at(-1).resourceVersion)).toBeGreaterThanOrEqual(getVersion(created));
  });

  defineTest("a watch from a future resourceVersion delivers no events", async ({ create, watch }) => {
    const { events, done } = watch({ resourceVersion: "999999999", timeoutSeconds });
    await create(buildSlice("a"));
    await done;
    expect(events).toEqual([]);
  });

  const checkExpiry = async ({ create, list, watch }, { compact }) => {
    await Promise.all(["a", "b"].map((name) => create(buildSlice(name))));
    const page = await list({ limit: 1 });
    await create(buildSlice("c"));
    await compact();
    await expectApiError(watch({ resourceVersion: page.resourceVersion }).done, 410, "Expired");
    await expectApiError(list({ limit: 1, continue: page.continue }), 410, "Expired");
  };
  // Not concurrent, since compaction expires the resourceVersions of every namespace.
  defineTest("an expired resourceVersion or continue token returns 410", checkExpiry, test);
}
