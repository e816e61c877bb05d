export interface PodState {
  readonly ready: boolean;
  readonly port: number;
}

/** The successive states of one Service's pods. The first is already published. */
export interface Scenario {
  readonly name: string;
  readonly fill: number;
  /** Set if two concurrent leaders would give too many interleavings. */
  readonly hasOneLeader?: boolean;
  readonly pods: readonly Readonly<Record<string, PodState>>[];
}

const READY = { ready: true, port: 80 };

export const SCENARIOS: readonly Scenario[] = [
  {
    name: "a pod flaps",
    fill: 2,
    pods: [
      { a: READY, b: READY },
      { a: { ...READY, ready: false }, b: READY },
      { a: READY, b: READY },
    ],
  },
  { name: "a pod comes and goes", fill: 1, pods: [{ a: READY }, { a: READY, b: READY }, { a: READY }] },
  { name: "a pod is replaced", fill: 1, pods: [{ a: READY }, { a: READY, b: READY }, { b: READY }] },
  {
    name: "a pod moves to another slice",
    fill: 2,
    pods: [
      { a: READY, b: READY },
      { a: { ...READY, port: 81 }, b: READY },
    ],
  },
  {
    name: "a pod turns unready while it moves",
    fill: 2,
    hasOneLeader: true,
    pods: [
      { a: READY, b: READY },
      { a: { ...READY, port: 81 }, b: READY },
      { a: { ready: false, port: 81 }, b: READY },
    ],
  },
];
