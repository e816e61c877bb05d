import type { Plain } from "../api/protobuf/plain.ts";

type Container = NonNullable<Plain<"Pod">["spec"]>["containers"][number];
type PodStatus = NonNullable<Plain<"Pod">["status"]>;

const DIGEST = "0123456789abcdef".repeat(4);

/**
 * Builds a container of typical production size. The controller needs none of these fields, but receives
 * them.
 */
export function buildRealisticContainer(name: string): Container {
  return {
    name,
    image: `example.com/shop/${name}:1.24.3`,
    args: ["--config=/etc/app/config.yaml", "--log-format=json"],
    env: Array.from({ length: 8 }, (_, i) => ({
      name: `UPSTREAM_${i}_URL`,
      value: `https://upstream-${i}.shop.svc.cluster.local:8443`,
    })),
    resources: { requests: { cpu: "100m", memory: "128Mi" }, limits: { memory: "512Mi" } },
    readinessProbe: { httpGet: { path: "/readyz", port: 8081 } },
    livenessProbe: { httpGet: { path: "/healthz", port: 8081 } },
  };
}

/** Builds the status fields that a kubelet reports besides the phase, the IPs and the Ready condition. */
export function buildRealisticStatus(
  containers: readonly Container[],
  ready: boolean,
  time: string,
): PodStatus {
  return {
    startTime: time,
    conditions: ["PodReadyToStartContainers", "Initialized", "ContainersReady", "PodScheduled"].map(
      (type) => ({
        type,
        status: ready || type !== "ContainersReady" ? "True" : "False",
        lastTransitionTime: time,
      }),
    ),
    containerStatuses: containers.map(({ name, image = "" }) => ({
      name,
      image,
      imageID: `${image}@sha256:${DIGEST}`,
      containerID: `containerd://${DIGEST}`,
      ready,
      started: true,
      restartCount: 0,
      state: { running: { startedAt: time } },
    })),
  };
}
