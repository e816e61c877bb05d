import { existsSync, readFileSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";

/** USER_HZ: /proc reports CPU time in hundredths of a second, whatever the kernel's tick rate. */
const TICKS_PER_SECOND = 100;
const IDLE_WINDOW_MS = 400;
/** An idle runtime may still use one tick per window. */
const IDLE_CPU_SECONDS = 1.5 / TICKS_PER_SECOND;

/** Returns the user and system CPU time of all threads of `pid`, including those that have exited. */
export function getCpuSeconds(pid: number): number {
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  const [user, system] = stat.slice(stat.lastIndexOf(")")).split(" ").slice(12, 14);
  return (Number(user) + Number(system)) / TICKS_PER_SECOND;
}

/** Resolves when `pid` has been idle for `IDLE_WINDOW_MS`, or after `timeoutMs`. */
export async function waitUntilIdle(pid: number, timeoutMs: number): Promise<void> {
  for (let elapsedMs = 0; elapsedMs < timeoutMs; elapsedMs += IDLE_WINDOW_MS) {
    const before = getCpuSeconds(pid);
    await delay(IDLE_WINDOW_MS);
    if (getCpuSeconds(pid) - before < IDLE_CPU_SECONDS) return;
  }
}

export function getPeakMiB(pid: number): number {
  return Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) / 1024;
}

export function getMainThreadSeconds(pid: number): number {
  return Number.parseInt(readFileSync(`/proc/${pid}/task/${pid}/schedstat`, "utf8"), 10) / 1e9;
}

/** Returns the CPU time of the calling thread, or NaN if /proc does not provide it. */
export function getThreadCpuMs(): number {
  const file = "/proc/thread-self/schedstat";
  return existsSync(file) ? Number.parseInt(readFileSync(file, "utf8"), 10) / 1e6 : Number.NaN;
}
