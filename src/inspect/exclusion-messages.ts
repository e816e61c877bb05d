import type { Family } from "../api/address.ts";
import { explainMissingAddress } from "../api/networks.ts";
import type { Pod } from "../api/pod.ts";
import type { Service } from "../api/service.ts";
import type { Exclusion } from "../planner/desired/pod-rules.ts";

/** The message for each reason why the planner excludes a pod. */
export const EXCLUSION_MESSAGES: Readonly<
  Record<Exclusion, (service: Service, pod: Pod, family: Family) => string>
> = {
  finished: () => "the pod has succeeded or failed",
  "no-ip": (service, pod, family) =>
    service.network ? explainMissingAddress(service, pod, family).text : `the pod has no ${family} address`,
  "refused-ip": (_, pod, family) => `${pod[family]} is a loopback, link-local or unspecified address`,
  unscheduled: () => "the pod is not scheduled",
  "node-missing": (_, { nodeName }) => `its Node ${nodeName} does not exist`,
};
