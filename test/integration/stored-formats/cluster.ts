import type { Plain } from "../../../src/api/protobuf/plain.ts";
import { endpoints, nodes, pod, podIP, service } from "../../../src/testing/builders.ts";

/** The pod count of each Service. `large` slightly exceeds the capacity of one slice. */
export const POD_COUNTS = { small: 3, large: 105, dual: 2, hinted: 6, annotated: 2 };
/** The recorded build's first writes for this pod's withdrawal fail with 504, so they are indeterminate. */
export const UNREADY_POD = "small-0";
export const LEASE = { namespace: "kube-system", name: "slicekeeper" };

const pods = Object.entries(POD_COUNTS)
  .flatMap(([app, podCount]) => Array.from({ length: podCount }, (_, index) => `${app}-${index}`))
  .map((name, index) =>
    pod(name, {
      ip: [podIP(index), podIP(index, "IPv6")],
      node: `node-${index % 3}`,
      state: name === UNREADY_POD ? "unready" : "ready",
      at: Date.UTC(2025, 0, 1),
    }),
  );

const COMMON_INPUTS: Plain[] = [
  ...nodes(3),
  ...pods,
  service("small", { labels: { team: "shop" } }),
  service("large"),
  service("dual", { ipFamilies: ["IPv4", "IPv6"] }),
  service("hinted", { annotations: { "service.kubernetes.io/topology-mode": "Auto" } }),
  service("annotated", { selector: null, annotations: { "slicekeeper/selector": "app in (annotated)" } }),
  service("mirrored", { selector: null }),
  endpoints("mirrored", { ready: ["192.0.2.1", "192.0.2.2"], notReady: ["192.0.2.3"] }),
];

const padName = (prefix: string, length: number) => prefix.padEnd(length, "x");
const ONE_POD = { selector: { app: "single" } };
/** Its pods have 38 different port numbers, so it has 38 slices. */
const MANY_SLICES = padName("many", 56);
const LONG_MIRRORED = padName("mirrored", 63);

export const HOST_OPTIONS = { controllers: [], managedBy: "inventory.example.com", leaderElection: false };
export const BACKENDS = [{ id: "vm-0", address: "192.0.2.10", ports: { http: 8080 } }];
const HOSTED_SERVICES = ["hosted", padName("hosted", 63)];

/** The inputs that each format-N.jsonl was published from. After a change here, record it again. */
export const FORMATS: Record<string, { inputs: Plain[]; hostedServices: string[] }> = {
  1: { inputs: COMMON_INPUTS, hostedServices: [] },
  2: {
    hostedServices: HOSTED_SERVICES,
    inputs: [
      ...COMMON_INPUTS,
      pod("single-0", { ip: podIP(500), at: Date.UTC(2025, 0, 1) }),
      service(padName("selector", 57), ONE_POD),
      // The separator of the slice name is also the 57th character of the Service name.
      service(`${padName("hyphen", 56)}-x`, ONE_POD),
      service(padName("placeholder", 63)),
      service(padName("annotated", 63), {
        selector: null,
        annotations: { "slicekeeper/selector": "app=single" },
      }),
      service(LONG_MIRRORED, { selector: null }),
      endpoints(LONG_MIRRORED, { ready: ["192.0.2.4"] }),
      ...Array.from({ length: 38 }, (_, index) =>
        pod(`many-${index}`, {
          ip: podIP(600 + index),
          ports: [{ name: "http", containerPort: 8000 + index, protocol: "TCP" }],
          at: Date.UTC(2025, 0, 1),
        }),
      ),
      service(MANY_SLICES, {
        selector: { app: "many" },
        ports: [{ name: "http", protocol: "TCP", port: 80, targetPort: "http" }],
      }),
      ...HOSTED_SERVICES.map((name) => service(name, { selector: null })),
    ],
  },
};
