// Embeds the controller in a Bun server, and streams its events as server-sent events.
//
//   KUBECONFIG=~/.kube/config NAMESPACE=shop bun examples/bun-server.ts
//   curl -N http://127.0.0.1:3000/events
import { createController } from "slicekeeper";

/** A reader with this many unread events is disconnected, which bounds its buffer. */
const MAX_BUFFERED_EVENTS = 1000;

const { NAMESPACE, PORT = 3000 } = process.env;
const controller = createController({ namespace: NAMESPACE });
const readers = new Set<ReadableStreamDefaultController<string>>();

function broadcast(type: string, event: object): void {
  for (const reader of readers) {
    reader.enqueue(`event: ${type}\ndata: ${JSON.stringify(event)}\n\n`);
    if ((reader.desiredSize ?? 0) > 0) continue;
    readers.delete(reader);
    reader.close();
  }
}

controller.on("write", (event) => broadcast("write", event));
controller.on("sync", (event) => broadcast("sync", event));
controller.on("error", (event) => broadcast("failure", { ...event, error: event.error.message }));

function streamEvents(): Response {
  let reader: ReadableStreamDefaultController<string>;
  const source: UnderlyingDefaultSource<string> = {
    start(streamController) {
      reader = streamController;
      readers.add(reader);
      reader.enqueue(": connected\n\n");
    },
    cancel: () => void readers.delete(reader),
  };
  const headers = { "Content-Type": "text/event-stream", "Cache-Control": "no-store" };
  return new Response(new ReadableStream(source, { highWaterMark: MAX_BUFFERED_EVENTS }), { headers });
}

await controller.start();

const server = Bun.serve({
  hostname: "127.0.0.1",
  port: PORT,
  // A healthy cluster may produce no events for hours.
  idleTimeout: 0,
  routes: {
    "/events": streamEvents,
    "/metrics": async () => new Response(await controller.metrics()),
    "/readyz": () => new Response(null, { status: controller.ready ? 200 : 503 }),
  },
});
console.log(`Streaming at ${server.url}events`);

for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => Promise.all([controller.stop(), server.stop(true)]));
}
