/** The bundler defines this as the worker's path relative to the bundle. */
declare const BUNDLED_WORKER: string | undefined;

function getWorkerPath(): string {
  if (typeof BUNDLED_WORKER === "string") return BUNDLED_WORKER;
  // Node 20 cannot run TypeScript, so under a test runner its threads need the built worker.
  return process.versions.bun || process.versions.deno ? "./worker.ts" : "../../../dist/worker.js";
}

/** The URL for Piscina's `filename` option. */
export const workerFile: string = new URL(getWorkerPath(), import.meta.url).href;
