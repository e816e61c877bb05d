import { spawn } from "node:child_process";
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { createInterface } from "node:readline";
import { waitUntil } from "../wait.ts";

/**
 * Kills the remaining child processes and removes the directory $0 when its input ends. Each input line lists
 * the running PIDs. The input ends however this process dies, so this also cleans up after Ctrl-C and
 * SIGKILL, which an exit handler would not.
 */
const REAPER_SCRIPT = 'while read -r line; do pids=$line; done; [ -z "$pids" ] || kill -9 $pids; rm -rf "$0"';

const runningPids = new Set<number>();
let reaper: { root: string; update(): void } | undefined;

function startReaper() {
  const root = mkdtempSync(join(tmpdir(), "slicekeeper-"));
  const shell = spawn("sh", ["-c", REAPER_SCRIPT, root], {
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
  });
  shell.unref();
  return { root, update: () => shell.stdin.write(`${[...runningPids].join(" ")}\n`) };
}

/** Creates a directory that is removed when this process ends. */
export function createTempDirectory(): string {
  reaper ??= startReaper();
  return mkdtempSync(join(reaper.root, "files-"));
}

export interface Exit {
  readonly code: number | null;
  readonly signal: NodeJS.Signals | null;
}

export type Process = ReturnType<typeof startProcess>;

/** Starts a program that cannot outlive this process. */
export function startProcess(command: string, args: string[], env: NodeJS.ProcessEnv = {}) {
  reaper ??= startReaper();
  const { update } = reaper;
  const child = spawn(command, args, { env: { ...process.env, ...env }, stdio: ["ignore", "pipe", "pipe"] });
  const pid = child.pid as number;
  const lines: string[] = [];
  let exit: Exit | undefined;

  child.on("error", (error) => lines.push(error.message));
  for (const input of [child.stdout, child.stderr]) {
    createInterface({ input }).on("line", (line) => lines.push(line));
  }
  if (pid) runningPids.add(pid);
  update();
  const exited = new Promise<Exit>((resolve) => {
    child.on("close", (code, signal) => {
      runningPids.delete(pid);
      update();
      exit = { code, signal };
      resolve(exit);
    });
  });

  const signalAndWait = (signal: NodeJS.Signals) => {
    child.kill(signal);
    return exited;
  };

  return {
    pid,
    /** The lines of standard output and standard error. */
    lines,
    exited,
    signal: (signal: NodeJS.Signals) => child.kill(signal),
    stop: () => signalAndWait("SIGTERM"),
    kill: () => signalAndWait("SIGKILL"),

    /**
     * Waits for `check`. If the process exits first or `timeoutMs` passes, throws with its last 20 output
     * lines.
     */
    async waitUntilReady(check: () => unknown, timeoutMs = 90_000) {
      const failure = await waitUntil(() => exit !== undefined || check(), timeoutMs).then(
        () => exit && `ended with ${exit.signal ?? `code ${exit.code}`}`,
        (error) => `is not ready (${error.message})`,
      );
      if (!failure) return;
      await signalAndWait("SIGKILL");
      throw new Error(`${basename(command)} ${failure}:\n${lines.slice(-20).join("\n")}`);
    },
  };
}
