import { decodeObject } from "../../../src/api/protobuf/plain.ts";
import { connect } from "../../../src/client/rest-client.ts";
import type { ControlPlane } from "../../../test/support/env/control-plane.ts";
import type { LatencyRecorder } from "../../workload/latency-recorder.ts";

/** The bytes of the frame length, the event type and the protobuf envelope. */
const EVENT_OVERHEAD_BYTES = 70;
const WATCH_TIMEOUT_SECONDS = 3600;

/**
 * Watches all slices in protobuf, as kube-proxy does. Passes each event to `recorder` and counts its bytes.
 */
export async function watchAsNode(
  controlPlane: ControlPlane,
  recorder: LatencyRecorder,
): Promise<{ bytes: number; stop(): void }> {
  const client = await connect({ kubeconfig: controlPlane.kubeconfig });
  const { resourceVersion } = await client.list("EndpointSlice", { limit: 1 }, () => {});
  const abortController = new AbortController();
  const watch = {
    bytes: 0,
    stop(): void {
      abortController.abort();
      client.close();
    },
  };
  const onEvent = (type: string, object: Uint8Array): void => {
    if (type === "BOOKMARK") return;
    watch.bytes += object.length + EVENT_OVERHEAD_BYTES;
    recorder.observe(type, decodeObject("EndpointSlice", object));
  };
  client
    .watch(
      "EndpointSlice",
      { resourceVersion, timeoutSeconds: WATCH_TIMEOUT_SECONDS },
      onEvent,
      abortController.signal,
    )
    .catch((error: unknown) => abortController.signal.aborted || Promise.reject(error));
  return watch;
}
