import type { MemoryCluster } from "../../../src/testing/index.ts";
import type { App, Fleet, FleetPod, Stage } from "../../workload/fleet.ts";
import type { Driver } from "../../workload/scenarios.ts";

export class MemoryDriver implements Driver {
  readonly #cluster: MemoryCluster;
  readonly #fleet: Fleet;

  constructor(cluster: MemoryCluster, fleet: Fleet) {
    this.#cluster = cluster;
    this.#fleet = fleet;
  }

  populate(): void {
    for (const node of this.#fleet.buildNodes()) this.#cluster.apply(node);
    for (const app of this.#fleet.apps) this.setMetricsPort(app);
    for (const fleetPod of this.#fleet.listPods()) this.createReadyPod(fleetPod);
  }

  advance(fleetPod: FleetPod, stage: Stage): void {
    if (stage === "gone") this.forceDeletePod(fleetPod);
    else this.#cluster.apply(this.#fleet.buildPod(fleetPod, stage, false));
  }

  createReadyPod(fleetPod: FleetPod): void {
    this.advance(fleetPod, "ready");
  }

  forceDeletePod({ app, name }: FleetPod): void {
    this.#cluster.remove("Pod", { namespace: app.namespace, name });
  }

  swapSelector(app: App): void {
    this.setMetricsPort(app);
  }

  setMetricsPort(app: App, port?: number): void {
    for (const service of this.#fleet.buildServices(app, port)) this.#cluster.apply(service);
  }
}
