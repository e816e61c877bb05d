import {
  type ControlPlane,
  ENDPOINT_CONTROLLERS,
  TUNED_FLAGS,
} from "../../../test/support/env/control-plane.ts";
import type { Process } from "../../../test/support/env/processes.ts";
import { spawnProgram } from "../../../test/support/env/program.ts";

export const RUNTIMES = ["node", "bun", "deno"] as const;
export type Runtime = (typeof RUNTIMES)[number];
/** The implementations under test: slicekeeper on each runtime, and kube-controller-manager in three configurations. */
export const CONTENDERS = [...RUNTIMES, "tuned", "tuned-slices", "defaults"] as const;
export type Contender = (typeof CONTENDERS)[number];

export interface ContenderOptions {
  readonly allControllers?: boolean;
  readonly leaderElect?: boolean;
  /** The slice size of `tuned-slices`. */
  readonly sliceSize: number;
  readonly arg: string[];
  readonly runtimeArg: string[];
}

export const isSlicekeeper = (contender: Contender): contender is Runtime =>
  RUNTIMES.some((runtime) => runtime === contender);

export const ALL_TUNED_FLAGS = [
  ...TUNED_FLAGS,
  "--concurrent-endpoint-syncs=50",
  "--mirroring-concurrent-service-endpoint-syncs=50",
];

export function startContender(
  contender: Contender,
  controlPlane: ControlPlane,
  kubeconfig: string,
  options: ContenderOptions,
): Process {
  const controllers = options.allControllers ? ENDPOINT_CONTROLLERS : ["endpointslice-controller"];
  const electionFlag = `--leader-elect=${options.leaderElect ?? false}`;
  if (isSlicekeeper(contender)) {
    const flags = [`--kubeconfig=${kubeconfig}`, `--controllers=${controllers}`, electionFlag, "--port=0"];
    return spawnProgram(["run", ...flags, ...options.arg], {
      runtime: contender,
      runtimeFlags: options.runtimeArg,
    });
  }
  const flags = {
    defaults: [],
    tuned: ALL_TUNED_FLAGS,
    "tuned-slices": [...ALL_TUNED_FLAGS, `--max-endpoints-per-slice=${options.sliceSize}`],
  }[contender];
  return controlPlane.startControllerManager({ controllers, kubeconfig, flags: [electionFlag, ...flags] });
}
