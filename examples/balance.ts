// Client-side round-robin load balancing over a Service's pods, without kube-proxy. Prints each target.
//
//   bun examples/balance.ts shop/web http
import { watchEndpoints } from "slicekeeper";

const [service = "", portName = ""] = process.argv.slice(2);
const endpointsWatch = await watchEndpoints(service);

/**
 * Returns the ready backends or, if there are none, the terminating ones that still serve, as kube-proxy
 * does.
 */
function getTargets(): string[] {
  const backends = endpointsWatch.backends.filter(({ ports }) => ports[portName] !== undefined);
  const ready = backends.filter((backend) => backend.ready);
  return (ready.length > 0 ? ready : backends.filter(({ serving }) => serving)).map(({ address, ports }) =>
    address.includes(":") ? `[${address}]:${ports[portName]}` : `${address}:${ports[portName]}`,
  );
}

let targets = getTargets();
let requestCount = 0;
endpointsWatch.on("change", () => {
  targets = getTargets();
});
const pickTarget = (): string | undefined => targets[requestCount++ % targets.length];

const timer = setInterval(() => console.log(pickTarget() ?? "no backend"), 10);
process.once("SIGTERM", () => {
  clearInterval(timer);
  void endpointsWatch.close();
});
