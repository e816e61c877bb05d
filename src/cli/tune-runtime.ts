import { setFlagsFromString } from "node:v8";

/** Tunes V8 for a large live heap and a low allocation rate. Only the CLI calls this, never the module. */
export function tuneRuntime(): void {
  const { bun, deno, node } = process.versions;
  if (bun || deno) return;
  setFlagsFromString("--semi-space-growth-factor=1");
  // The main heap is already initialized, so this affects only workers, which allocate short-lived objects.
  setFlagsFromString("--min-semi-space-size=4");
  setFlagsFromString("--heap-growing-percent=20");
  // Optimizing a function costs as much as thousands of calls, so raise the threshold. Later V8 versions lack
  // this flag.
  if (node.startsWith("20.")) setFlagsFromString("--interrupt-budget=400000");
}
