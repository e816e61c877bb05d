import { type ControlPlane, startControlPlane } from "../../../test/support/env/control-plane.ts";
import { logProgress } from "../../report/table.ts";
import { Fleet } from "../../workload/fleet.ts";
import { LatencyRecorder } from "../../workload/latency-recorder.ts";
import { SCENARIOS } from "../../workload/scenarios.ts";
import type { Shape } from "../../workload/shapes.ts";
import { ClusterDriver } from "./cluster-driver.ts";

/** A populated control plane, which the contenders use sequentially. */
export interface ClusterEnv {
  readonly controlPlane: ControlPlane;
  readonly shape: Shape;
  readonly fleet: Fleet;
  readonly driver: ClusterDriver;
}

export async function createPopulatedCluster(shape: Shape, serverFlags: string[] = []): Promise<ClusterEnv> {
  logProgress(`${shape.name}: populating a control plane`);
  // Disables periodic compaction: the driver compacts between runs, so that none is disturbed.
  const controlPlane = await startControlPlane({ flags: ["--etcd-compaction-interval=0", ...serverFlags] });
  const fleet = new Fleet(shape);
  const driver = new ClusterDriver(controlPlane, fleet);
  await driver.populate();
  // Opens connections and warms up the API server, so that the first contender is not penalized.
  await SCENARIOS.rolling({
    fleet,
    recorder: new LatencyRecorder(fleet),
    driver,
    seconds: 1,
    rate: 60,
    timeoutMs: 0,
  });
  return { controlPlane, shape, fleet, driver };
}
