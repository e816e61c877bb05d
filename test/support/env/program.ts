import { resolve } from "node:path";
import { startProcess } from "./processes.ts";

/** Paths are relative to the root of the repository, where npm runs its scripts. */
const RUNTIMES = {
  node: [process.versions.bun ? "node" : process.execPath],
  bun: [resolve("node_modules/.bin/bun")],
  deno: [resolve("node_modules/.bin/deno"), "run", "--allow-all"],
} as const;

export const RUNTIME_NAMES = Object.keys(RUNTIMES) as (keyof typeof RUNTIMES)[];

/** Makes glibc overwrite freed memory, so that a use-after-free in the runtime crashes deterministically. */
export const POISON_FREED_MEMORY = { MALLOC_PERTURB_: "165" };

export interface ProgramOptions {
  readonly runtime?: keyof typeof RUNTIMES;
  /** Flags for the runtime itself, such as `--cpu-prof`. */
  readonly runtimeFlags?: string[];
  readonly env?: NodeJS.ProcessEnv;
  /** A script to run instead of the CLI, such as an application that embeds the module. */
  readonly script?: string;
  /** A file that receives standard error instead of `lines`. */
  readonly stderr?: string;
}

export interface RunOptions extends ProgramOptions {
  readonly kubeconfig?: string;
  readonly flags?: string[];
  /** Enables leader election. */
  readonly leaderElect?: boolean;
  /** The log message to wait for. */
  readonly until?: "serving" | "started";
}

export type Program = Awaited<ReturnType<typeof startProgram>>;

/** Starts the built program with `args`. */
export function spawnProgram(
  args: string[],
  { runtime = "node", runtimeFlags = [], env, script = "dist/cli.js", stderr }: ProgramOptions = {},
) {
  const [command, ...prefix] = stderr
    ? (["sh", "-c", 'exec "$@" 2>"$0"', stderr, ...RUNTIMES[runtime]] as const)
    : RUNTIMES[runtime];
  return startProcess(command, [...prefix, ...runtimeFlags, resolve(script), ...args], {
    DENO_NO_UPDATE_CHECK: "1",
    // Node would parse the machine's whole CA bundle at startup.
    NODE_EXTRA_CA_CERTS: undefined,
    ...env,
  });
}

/**
 * Parses Prometheus text. The returned function sums the series that match `name` and `labels`, or returns
 * undefined if none does.
 */
export function parseMetrics(text: string) {
  const series = [...text.matchAll(/^(\w+)(?:\{(.*)\})? (\S+)$/gm)];
  return (name: string, labels: Record<string, string> = {}): number | undefined => {
    const labelPairs = Object.entries(labels).map(([key, value]) => `,${key}="${value}"`);
    const matching = series.filter(
      (match) => match[1] === name && labelPairs.every((pair) => `,${match[2]}`.includes(pair)),
    );
    return matching.length > 0 ? matching.reduce((sum, match) => sum + Number(match[3]), 0) : undefined;
  };
}

/**
 * Starts `slicekeeper run`, and waits for the log message `options.until`: by default, until its caches have
 * synced.
 */
export async function startProgram(options: RunOptions) {
  const { kubeconfig, flags = [], leaderElect = false, until = "started" } = options;
  const program = spawnProgram(
    [
      "run",
      ...(kubeconfig ? [`--kubeconfig=${kubeconfig}`] : []),
      ...(leaderElect ? [] : ["--leader-elect=false"]),
      "--port=0",
      ...flags,
    ],
    options,
  );
  const getLogs = () => program.lines.filter((line) => line.startsWith("{")).map((line) => JSON.parse(line));
  const findLog = (message: string) => getLogs().find(({ msg }) => msg === message);
  await program.waitUntilReady(() => Boolean(findLog("serving") && findLog(until)));

  const port: number = findLog("serving").port;
  const get = async (path: string) => {
    const response = await fetch(`http://127.0.0.1:${port}${path}`);
    return { status: response.status, text: await response.text() };
  };
  return { ...program, port, getLogs, get, metrics: async () => parseMetrics((await get("/metrics")).text) };
}
