// Usage: bench/main.ts [SUITE] [FLAGS]. Without SUITE, it runs `in-memory`.

/** Imported lazily, so that one suite's dependencies do not affect the heap or the startup of another. */
const SUITES = new Map<string | undefined, () => Promise<unknown>>([
  ["in-memory", () => import("./suites/in-memory.ts")],
  ["embed", () => import("./suites/embed.ts")],
  ["failover", () => import("./suites/failover.ts")],
  ["features", () => import("./suites/features.ts")],
  ["memory", () => import("./suites/memory.ts")],
  ["peer", () => import("./suites/peer.ts")],
  ["plot", () => import("./suites/plot.ts")],
  ["slow", () => import("./suites/slow.ts")],
  ["soak", () => import("./suites/soak.ts")],
  ["traffic", () => import("./suites/traffic.ts")],
  ["withdrawals", () => import("./suites/withdrawals.ts")],
]);

// A suite runs on import and parses `process.argv` itself, so the subcommand is removed first.
const [suiteName] = SUITES.has(process.argv[2]) ? process.argv.splice(2, 1) : ["in-memory"];
await SUITES.get(suiteName)?.();
