import type { Plain } from "../../src/api/protobuf/plain.ts";
import { nodes, pod, podIP, service } from "../../src/testing/builders.ts";
import type { Layout } from "./shapes.ts";

export type Family = "IPv4" | "IPv6";

/**
 * The stages of a pod's lifecycle, in order. A pod never moves back, so a later stage supersedes an earlier
 * one.
 */
export const STAGES = ["pending", "unready", "ready", "terminating", "stopped", "gone"] as const;
export type Stage = (typeof STAGES)[number];

export interface App {
  readonly namespace: string;
  readonly name: string;
  readonly labels: Record<string, string>;
  readonly services: readonly string[];
  /** The pods that are ready and not being replaced, oldest first. */
  pods: Set<FleetPod>;
  /** Ready pods of the other colour, which the app's Services do not currently select. */
  standbyPods: Set<FleetPod>;
}

export interface FleetPod {
  readonly app: App;
  readonly name: string;
  readonly node: string;
  readonly index: number;
  readonly colour?: string;
}

export const METRICS_PORT = 9090;
const VALUES_PER_LABEL = 10;

/** The benchmark's model of the expected pods and Services, from which it builds the API objects. */
export class Fleet {
  readonly apps: readonly App[];
  readonly families: readonly Family[];
  readonly nodeCount: number;
  readonly #layout: Layout;
  #createdPodCount = 0;

  constructor(layout: Layout) {
    const { namespaces = 1, servicesPerApp = 1 } = layout;
    this.#layout = layout;
    this.nodeCount = layout.nodes ?? 100;
    this.families = layout.dualStack ? ["IPv4", "IPv6"] : ["IPv4"];
    this.apps = layout.apps.map((size, index) => {
      const name = `app-${index}`;
      const app: App = {
        namespace: `bench-${index % namespaces}`,
        name,
        labels: layout.sharedLabels ? buildDigitLabels(index) : { app: name },
        services: Array.from({ length: servicesPerApp }, (_, copy) => (copy ? `${name}-${copy}` : name)),
        pods: new Set(),
        standbyPods: new Set(),
      };
      const isBlueGreen = layout.blueGreen && index > 0;
      while (app.pods.size < size) app.pods.add(this.createPod(app, isBlueGreen ? "blue" : undefined));
      while (isBlueGreen && app.standbyPods.size < size) app.standbyPods.add(this.createPod(app, "green"));
      return app;
    });
  }

  /** Returns the app at `index`, wrapping around. */
  getApp(index: number): App {
    return this.apps[index % this.apps.length] as App;
  }

  listPods(): FleetPod[] {
    return this.apps.flatMap((app) => [...app.pods]);
  }

  createPod(app: App, colour?: string): FleetPod {
    const index = this.#createdPodCount++;
    return {
      app,
      index,
      colour,
      name: `${app.name}-p${index}`,
      node: `node-${index % this.nodeCount}`,
    };
  }

  swapColours(app: App): void {
    [app.pods, app.standbyPods] = [app.standbyPods, app.pods];
  }

  listNamespaces(): string[] {
    return [...new Set(this.apps.map((app) => app.namespace))];
  }

  buildNodes(): Plain<"Node">[] {
    return nodes(this.nodeCount);
  }

  buildServices(app: App, metricsPort = METRICS_PORT): Plain<"Service">[] {
    return app.services.map((name) =>
      service(name, {
        namespace: app.namespace,
        annotations: this.#layout.autoHints ? { "service.kubernetes.io/topology-mode": "Auto" } : undefined,
        selector: {
          ...app.labels,
          ...getColourLabel(app.standbyPods.size > 0 ? app.pods.values().next().value : undefined),
        },
        ipFamilies: [...this.families],
        ports: [
          { name: "http", protocol: "TCP", port: 80, targetPort: "http" },
          { name: "metrics", protocol: "TCP", port: METRICS_PORT, targetPort: metricsPort },
        ],
      }),
    );
  }

  buildPod(fleetPod: FleetPod, state: Exclude<Stage, "gone">, realistic = true): Plain<"Pod"> {
    const { app, name, node, index } = fleetPod;
    return pod(name, {
      namespace: app.namespace,
      labels: {
        ...app.labels,
        ...getColourLabel(fleetPod),
        "pod-template-hash": "7d9c6b5f48",
        "app.kubernetes.io/part-of": "shop",
      },
      ip: this.families.map((family) => podIP(index, family)),
      node,
      state,
      realistic,
    });
  }
}

function getColourLabel(fleetPod: FleetPod | undefined): Record<string, string> {
  return fleetPod?.colour ? { colour: fleetPod.colour } : {};
}

/**
 * Builds one label per decimal digit of `index`, so that each label is shared by at least a tenth of the
 * apps.
 */
function buildDigitLabels(index: number): Record<string, string> {
  const keys = ["component", "team", "tier", "region", "release"];
  const getDigit = (position: number): number =>
    Math.floor(index / VALUES_PER_LABEL ** position) % VALUES_PER_LABEL;
  return Object.fromEntries(keys.map((key, position) => [key, `v${getDigit(position)}`]));
}
