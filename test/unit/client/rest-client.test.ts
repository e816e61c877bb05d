import { networkInterfaces } from "node:os";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { ApiError } from "../../../src/client/errors.ts";
import { MAX_PAGE_BYTES, PageTooLargeError } from "../../../src/client/limits.ts";
import { connect } from "../../../src/client/rest-client.ts";
import { listAll } from "../../../src/informer/list.ts";
import {
  buildKubeconfig,
  encodeEventFrame,
  encodeListBody,
  encodePodBody,
  encodeStatusBody,
  startStubServer,
  writeFile,
  writeProtobufHead,
} from "../../support/faults/stub-server.ts";
import { createGate, sleep, waitUntil } from "../../support/wait.ts";

const REF = { namespace: "shop", name: "web" };
const respondWithPod = (_, response) => writeProtobufHead(response).end(encodePodBody("pod"));
const getRejection = (promise) =>
  promise.then(
    () => expect.unreachable(),
    (error) => error,
  );

async function startServerAndClient(
  respond,
  { prefix = "", host = undefined, user = undefined, insecure = true } = {},
) {
  const server = await startStubServer(respond, host);
  const cluster = { server: server.url + prefix, "insecure-skip-tls-verify": insecure };
  const api = await connect({ kubeconfig: writeFile(buildKubeconfig(cluster, user)) });
  onTestFinished(() => {
    api.close();
    server.stop();
  });
  const seen = [];
  const list = () => api.list("Pod", { limit: 500 }, (item) => seen.push(String(item)));
  const watch = (
    onEvent = (type, pod) => seen.push(`${type} ${pod}`),
    signal = new AbortController().signal,
  ) => api.watch("Pod", { resourceVersion: "7", timeoutSeconds: 60 }, onEvent, signal);
  return { ...server, api, seen, list, watch, put: () => api.update("Pod", REF, Buffer.from("pod")) };
}

afterEach(() => vi.useRealTimers());

describe("a request", () => {
  test("is sent under the server's path prefix, with escaped names and no timeout parameter", async () => {
    const { api, requests } = await startServerAndClient(respondWithPod, { prefix: "/k8s/prod/" });
    await api.update("Pod", { namespace: "a b", name: "x?watch=1#%" }, Buffer.from("pod"));
    expect(requests[0].url).toBe("/k8s/prod/api/v1/namespaces/a%20b/pods/x%3Fwatch%3D1%23%25");
    expect(requests[0].headers["user-agent"]).toMatch(/^slicekeeper\//);
  });

  test.each(["", ".", "..", "a/b"])(
    "is not sent for the name %j, which would address another resource",
    async (name) => {
      const { api, requests } = await startServerAndClient(respondWithPod);
      const deletion = api.delete("Pod", { ...REF, name }, { uid: "u", resourceVersion: "1" });
      await expect(deletion).rejects.toThrow("is not a valid name");
      expect(requests).toEqual([]);
    },
  );

  test("reaches a server at an IPv6 address", async () => {
    const hasIPv6 = Object.values(networkInterfaces())
      .flat()
      .some(({ address }) => address === "::1");
    const { put } = await startServerAndClient(respondWithPod, {
      host: hasIPv6 ? "::1" : "::ffff:127.0.0.1",
    });
    expect(String(await put())).toBe("pod");
  });

  test("reuses the previous request's connection", async () => {
    const { put, requests } = await startServerAndClient(respondWithPod);
    for (let i = 0; i < 5; i++) await put();
    expect(new Set(requests.map(({ socket }) => socket)).size).toBe(1);
  });

  test("fails at its timeout, whereas a watch has none", async () => {
    const arrived = createGate();
    const { put, watch, url, api, requests } = await startServerAndClient(
      () => requests.length === 2 && arrived.open(),
    );
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    const [written, watched] = [getRejection(put()), getRejection(watch())];
    await arrived.opened;
    vi.advanceTimersByTime(3_600_000);
    expect((await written).message).toBe(`${url} did not respond within 70 s`);
    api.close();
    expect((await watched).message).toContain("closed");
  });

  test("names the server and the cause when nothing listens", async () => {
    const { put, stop, url } = await startServerAndClient(respondWithPod);
    stop();
    await expect(put()).rejects.toThrow(`cannot reach ${url}: connect ECONNREFUSED`);
  });
});

describe("an error response", () => {
  test("keeps the reason, the causes and the delay of its Status", async () => {
    const causes = [{ reason: "FieldValueInvalid", message: "loopback", field: "endpoints[0]" }];
    const status = {
      reason: "Invalid",
      message: "bad\n\x1b[2Jslice",
      details: { causes, retryAfterSeconds: 2 },
    };
    const { put } = await startServerAndClient((_, response) =>
      writeProtobufHead(response, 422).end(encodeStatusBody(status)),
    );
    const expected = { code: 422, reason: "Invalid", message: "bad [2Jslice", causes, retryAfterMs: 2000 };
    expect(await getRejection(put())).toMatchObject(expected);
  });

  test.each([
    ["3", 3000],
    ["soon", 0],
    ["Wed, 21 Oct 2015 07:28:00 GMT", 0],
  ])("from a proxy gives one short line, and Retry-After: %s is %i ms", async (header, retryAfterMs) => {
    const page = "<html>\r\n\x07Bad Gateway".repeat(9999);
    const { put } = await startServerAndClient((_, response) =>
      response.writeHead(502, { "Retry-After": header }).end(page),
    );
    const error = await getRejection(put());
    expect(error).toBeInstanceOf(ApiError);
    expect(error).toMatchObject({ code: 502, reason: "", retryAfterMs });
    expect(error.message).toMatch(/^HTTP 502 <html> Bad Gateway[ -~]{0,500}$/);
  });
});

describe("a list", () => {
  const listBody = encodeListBody([Buffer.from("a"), Buffer.from("b")]);
  test.each([
    ["is empty", (response) => writeProtobufHead(response).end(), "not Kubernetes protobuf"],
    ["is a login page", (response) => response.end("<html>"), "but not Kubernetes protobuf"],
    [
      "is not a list",
      (response) => writeProtobufHead(response).end(encodeStatusBody({ code: 200 })),
      "kind is not PodList",
    ],
    [
      "has no resourceVersion",
      (response) => writeProtobufHead(response).end(encodeListBody([listBody], {})),
      "no resourceVersion",
    ],
    ["is truncated", (response) => writeProtobufHead(response).end(listBody.subarray(0, -3)), "corrupt"],
    [
      "is interrupted",
      (response) => writeProtobufHead(response).write(listBody, () => response.destroy()),
      "lost the connection",
    ],
  ])("fails and visits no item if the response %s", async (_, respond, message) => {
    const { list, seen } = await startServerAndClient((_, response) => respond(response));
    await expect(list()).rejects.toThrow(message);
    expect(seen).toEqual([]);
  });

  test("rejects a page over the size limit without waiting for its end", async () => {
    const { list } = await startServerAndClient((_, response) =>
      writeProtobufHead(response).write(Buffer.alloc(MAX_PAGE_BYTES + 1)),
    );
    await expect(list()).rejects.toThrow(PageTooLargeError);
  });

  test("does not mix its pages with those of concurrent lists", async () => {
    const { api, requests } = await startServerAndClient(async (request, response) => {
      const query = new URLSearchParams(request.url);
      const page = Number(query.get("continue")) + 1;
      const item = Buffer.from(`${query.get("labelSelector")}${page}`.repeat(5000));
      const body = encodeListBody([item], { resourceVersion: "7", continue: page < 3 ? `${page}` : "" });
      writeProtobufHead(response).write(body.subarray(0, 4000));
      await sleep(5);
      response.end(body.subarray(4000));
    });
    const expectAllPages = async (labelSelector) => {
      const items = [];
      await listAll(
        api,
        "Pod",
        { labelSelector },
        (item) => items.push(String(item)),
        new AbortController().signal,
      );
      expect(items).toEqual([1, 2, 3].map((page) => `${labelSelector}${page}`.repeat(5000)));
    };
    await Promise.all(["a", "b", "c"].map(expectAllPages));
    expect(requests).toHaveLength(9);
  });

  test("prefetches one page, and reports that page's failure after the preceding pages", async () => {
    const remainder = createGate();
    const { api, requests } = await startServerAndClient(async (_, response) => {
      const page = requests.length;
      if (page === 3) return writeProtobufHead(response, 410).end(encodeStatusBody({ reason: "Expired" }));
      const body = encodeListBody([Buffer.alloc(5000, `${page}`)], {
        resourceVersion: "7",
        continue: `${page}`,
      });
      writeProtobufHead(response).write(body.subarray(0, 4000));
      if (page === 1) await remainder.opened;
      response.end(body.subarray(4000));
    });
    const seen = [];
    const listing = listAll(api, "Pod", {}, (item) => seen.push(String(item)), new AbortController().signal);
    await waitUntil(() => requests.length === 2);
    await sleep(20);
    expect([requests.length, seen]).toEqual([2, []]);
    remainder.open();
    expect(await getRejection(listing)).toMatchObject({ code: 410 });
    expect([requests.length, seen]).toEqual([3, ["1".repeat(5000), "2".repeat(5000)]]);
  });

  test("aborts the prefetch if the current page fails", async () => {
    const responses = [];
    const { api, requests } = await startServerAndClient((_, response) => {
      responses.push(writeProtobufHead(response));
      const body = encodeListBody([Buffer.alloc(5000)], { resourceVersion: "7", continue: "more" });
      if (responses.length === 1) response.write(body.subarray(0, 4000));
      else responses[0].destroy();
    });
    await expect(listAll(api, "Pod", {}, () => {}, new AbortController().signal)).rejects.toThrow("lost");
    responses[1].write("k8s");
    await waitUntil(() => requests[1].socket.destroyed, 3000);
  });
});

describe("a watch", () => {
  const added = encodeEventFrame("ADDED", encodePodBody("a"));
  const expired = encodeEventFrame(
    "ERROR",
    encodeStatusBody({ code: 410, reason: "Expired", message: "too old" }),
  );

  test("requests bookmarks, and resolves when the server ends it", async () => {
    const { watch, seen, requests } = await startServerAndClient((_, response) =>
      writeProtobufHead(response).end(added),
    );
    await watch();
    expect(seen).toEqual(["ADDED a"]);
    expect(requests[0].url).toContain("allowWatchBookmarks=true");
  });

  test.each([
    ["an error event", expired, { code: 410, reason: "Expired" }],
    ["half a frame", added.subarray(0, 9), { message: "the watch ended in the middle of a frame" }],
    ["a huge frame", Buffer.of(127, 0, 0, 0), { message: expect.stringContaining("limit of 16777216") }],
    [
      "an unknown event",
      encodeEventFrame("MOVED", encodePodBody("b")),
      { message: "a watch event has an unknown type" },
    ],
  ])("delivers the events before %s, then fails", async (_, tail, expected) => {
    const { watch, seen } = await startServerAndClient((_, response) =>
      writeProtobufHead(response).end(Buffer.concat([added, tail])),
    );
    expect(await getRejection(watch())).toMatchObject(expected);
    expect(seen).toEqual(["ADDED a"]);
  });

  test.each(["throws", "aborts"])(
    "ends immediately and closes its connection when its callback %s",
    async (action) => {
      const { watch, requests } = await startServerAndClient((_, response) =>
        writeProtobufHead(response).write(Buffer.concat([added, added])),
      );
      const [abort, reason] = [new AbortController(), new Error("enough")];
      const onEvent = vi.fn(() => {
        if (action === "throws") throw reason;
        abort.abort(reason);
      });
      expect(await getRejection(watch(onEvent, abort.signal))).toBe(reason);
      expect(onEvent).toHaveBeenCalledOnce();
      await waitUntil(() => requests[0].socket.destroyed);
    },
  );
});

describe("credentials", () => {
  const getTokens = (requests) => requests.map(({ headers }) => headers.authorization);

  test("are reloaded after a minute without a 401", async () => {
    vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
    const tokenFile = writeFile("first\n");
    const { put, requests } = await startServerAndClient(respondWithPod, { user: { tokenFile } });
    writeFile("second\n", `${tokenFile}/..`);
    await put();
    await vi.advanceTimersByTimeAsync(60_000);
    await waitUntil(async () => (await put()) && getTokens(requests).at(-1) === "Bearer second");
    expect(getTokens(requests)[0]).toBe("Bearer first");
  });

  test("are not resent after a 401 if they have not changed", async () => {
    const { put, requests } = await startServerAndClient((_, response) => response.writeHead(401).end(), {
      user: { token: "t" },
    });
    expect(await getRejection(put())).toMatchObject({ code: 401 });
    expect(getTokens(requests)).toEqual(["Bearer t"]);
  });

  test("are not sent over plain HTTP unless the cluster is marked insecure", async () => {
    const { put, requests } = await startServerAndClient(respondWithPod, {
      user: { token: "t" },
      insecure: false,
    });
    await put();
    expect(getTokens(requests)).toEqual([undefined]);
  });

  test("include every impersonation header", async () => {
    const user = {
      as: "ops",
      "as-uid": "7",
      "as-groups": ["a", "b"],
      "as-user-extra": { "acme.com/team": ["c"] },
    };
    const { put, requests } = await startServerAndClient(respondWithPod, { user });
    await put();
    expect(requests[0].headers).toMatchObject({
      "impersonate-user": "ops",
      "impersonate-uid": "7",
      "impersonate-group": "a, b",
      "impersonate-extra-acme.com%2fteam": "c",
    });
  });
});
