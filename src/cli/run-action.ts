import type { FlagOptions } from "../controller/options/options.ts";
import { createController } from "../create-controller.ts";
import { createLogger } from "./logger.ts";

interface ProgramFlags {
  readonly logLevel?: string;
  /** A label selector. After SIGTERM, the controller keeps running until these pods have replaced it. */
  readonly untilReplaced?: string;
  readonly releaseAccount?: string;
}

/** Starts the controllers, which run until SIGTERM or SIGINT. */
export async function runController(options: FlagOptions, flags: ProgramFlags): Promise<void> {
  const { logLevel, untilReplaced, releaseAccount = "slicekeeper" } = flags;
  const logger = await createLogger(logLevel);
  const controller = createController({ ...options, logger });
  let state: "starting" | "running" | "awaiting-successors" | "stopping" = "starting";
  controller.on("summary", async (summary) => {
    logger.info({ ...summary }, "the dry run has ended");
    console.log((await import("../inspect/dry-run/summary.ts")).formatSummary(summary));
  });

  // Removes the signal handlers, so that a second signal terminates the process immediately.
  const stop = (signal: string): void => {
    state = "stopping";
    process.off("SIGTERM", onSignal).off("SIGINT", onSignal);
    logger.info({ signal }, "stopping");
    void controller.stop().then(() => logger.info({}, "stopped"));
  };
  const onSignal = async (signal: string): Promise<void> => {
    if (!untilReplaced || signal !== "SIGTERM" || state === "starting") return stop(signal);
    if (state === "awaiting-successors") return;
    state = "awaiting-successors";
    logger.info({ pods: untilReplaced }, "delaying shutdown until the replacement pods are running");
    await (await import("./install-actions.ts")).waitForSuccessors(
      { selector: untilReplaced, account: releaseAccount },
      options,
    );
    stop(signal);
  };
  process.on("SIGTERM", onSignal).on("SIGINT", onSignal);
  // Go programs ignore these signals. By default, SIGUSR1 opens Node's inspector port and SIGUSR2 terminates
  // the process.
  if (process.platform !== "win32") for (const signal of ["SIGUSR1", "SIGUSR2"]) process.on(signal, () => {});
  await controller.start().then(
    () => {
      if (state === "starting") state = "running";
    },
    (error: unknown) => {
      process.off("SIGTERM", onSignal).off("SIGINT", onSignal);
      if (state !== "stopping") throw error;
    },
  );
}
