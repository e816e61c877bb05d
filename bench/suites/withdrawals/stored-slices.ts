import { EventEmitter, once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { createInterface } from "node:readline";
import { unwrap } from "../../../src/api/protobuf/envelope.ts";
import { decodeObject, type Plain } from "../../../src/api/protobuf/plain.ts";
import { SERVICE_NAME } from "../../../src/api/well-known.ts";

interface WatchResponse {
  readonly result: { readonly events?: { type?: "DELETE"; kv: { key: string; value: string } }[] };
}

/** Watches the slices of `namespace` in etcd, so that a lagging watch cache does not delay the observer. */
export async function watchStoredSlices(etcdUrl: string, namespace: string) {
  const prefix = `/registry/endpointslices/${namespace}/`;
  const watchRequest = request(`${etcdUrl}/v3/watch`, { method: "POST" });
  watchRequest.end(JSON.stringify({ create_request: { key: btoa(prefix), range_end: btoa(`${prefix}~`) } }));
  const [input] = (await once(watchRequest, "response")) as [IncomingMessage];
  const slices = new Map<string, Plain<"EndpointSlice">>();
  const changes = new EventEmitter();
  const lines = createInterface({ input }).on("line", (line) => {
    for (const { type, kv } of (JSON.parse(line) as WatchResponse).result.events ?? []) {
      if (type === "DELETE") slices.delete(kv.key);
      else slices.set(kv.key, decodeObject("EndpointSlice", unwrap(Buffer.from(kv.value, "base64")).raw));
    }
    changes.emit("change");
  });

  return {
    getSlices: (serviceName: string) =>
      [...slices.values()].filter(({ metadata }) => metadata.labels?.[SERVICE_NAME] === serviceName),

    /** Evaluates `condition` after each change. Returns false if it is still false after `timeoutMs`. */
    async waitUntil(condition: () => boolean, timeoutMs: number): Promise<boolean> {
      const signal = AbortSignal.timeout(Math.max(0, Math.ceil(timeoutMs)));
      while (!condition()) {
        if (signal.aborted) return false;
        await once(changes, "change", { signal }).catch(() => {});
      }
      return true;
    },

    stop() {
      lines.close();
      watchRequest.destroy();
    },
  };
}
