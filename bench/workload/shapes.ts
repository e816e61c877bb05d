import { InvalidArgumentError } from "commander";

/** The contents of a cluster. An app is a set of pods and the Services that select them. */
export interface Layout {
  /** The number of pods in each app. */
  readonly apps: readonly number[];
  /** @default 100 */
  readonly nodes?: number;
  /** @default 1 */
  readonly namespaces?: number;
  /** @default 1 */
  readonly servicesPerApp?: number;
  readonly dualStack?: boolean;
  /** Every app but the first has a second, equally large set of pods with another `colour` label. */
  readonly blueGreen?: boolean;
  /** Sets `service.kubernetes.io/topology-mode: Auto` on every Service. */
  readonly autoHints?: boolean;
  /** Builds selectors only from labels that many apps share. */
  readonly sharedLabels?: boolean;
}

export type Scenario = "rolling" | "drain" | "scale" | "rewrite" | "swap" | "waves";

/** A failure that affects every Service at once. */
export type Incident = "failover" | "slices-deleted" | "zone-lost";

/** A cluster layout and the scenario that runs on it. */
export interface Shape extends Layout {
  readonly name: string;
  readonly scenario: Scenario;
  /** The maximum pod count of the `scale` scenario. */
  readonly peak?: number;
  /** If set, runs instead of `scenario`. */
  readonly incident?: Incident;
}

export const buildUniformApps = (appCount: number, podCount: number): number[] =>
  new Array<number>(appCount).fill(podCount);

interface Variant {
  readonly size: string;
  build(serviceCount: number, podCount: number): Partial<Shape>;
}

const VARIANTS = new Map<string, Variant>([
  ["namespaces", { size: "500x4", build: (serviceCount) => ({ namespaces: serviceCount }) }],
  ["dual-stack", { size: "10x200", build: () => ({ dualStack: true }) }],
  ["hints", { size: "1x5000", build: () => ({ autoHints: true }) }],
  [
    "overlap",
    {
      size: "20x200",
      build: (serviceCount, podCount) => ({ apps: [podCount], servicesPerApp: serviceCount }),
    },
  ],
  ["drain", { size: "50x100", build: () => ({ scenario: "drain" }) }],
  [
    "scale",
    {
      size: "1x5000",
      build: (serviceCount, podCount) => ({
        scenario: "scale",
        apps: buildUniformApps(serviceCount, 0),
        peak: podCount,
      }),
    },
  ],
  [
    "rewrite",
    {
      size: "1x20000",
      build: (serviceCount, podCount) => ({
        scenario: "rewrite",
        apps: [20, ...buildUniformApps(serviceCount, podCount)],
      }),
    },
  ],
  [
    "swap",
    {
      size: "1x2000",
      build: (serviceCount, podCount) => ({
        scenario: "swap",
        apps: [20, ...buildUniformApps(serviceCount, podCount)],
        blueGreen: true,
      }),
    },
  ],
  ["waves", { size: "1x1000", build: () => ({ scenario: "waves" }) }],
  ["zone-lost", { size: "1x5000", build: () => ({ incident: "zone-lost" }) }],
  ["failover", { size: "600x6", build: () => ({ incident: "failover" }) }],
  ["slices-deleted", { size: "600x6", build: () => ({ incident: "slices-deleted" }) }],
  ["slices-deleted-large", { size: "200x30", build: () => ({ incident: "slices-deleted" }) }],
]);

export const NAMED_SHAPES = [...VARIANTS].map(([name, { size }]) => `${name}[:${size}]`).join(", ");

/** Parses `SERVICESxPODS`, a variant's name, or both, as in `dual-stack:5x100`. */
export function parseShape(name: string): Shape {
  const [variantName = "", size] = name.split(":");
  const variant = VARIANTS.get(variantName);
  const match = /^([1-9]\d*)x([1-9]\d*)$/.exec(variant ? (size ?? variant.size) : name);
  if (!match) throw new InvalidArgumentError(`A shape is SERVICESxPODS or one of ${NAMED_SHAPES}.`);
  const [serviceCount, podCount] = [Number(match[1]), Number(match[2])];
  return {
    name,
    scenario: "rolling",
    apps: buildUniformApps(serviceCount, podCount),
    ...variant?.build(serviceCount, podCount),
  };
}
