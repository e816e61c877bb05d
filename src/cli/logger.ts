import pino from "pino";
import type { Logger } from "../util/logger.ts";

const MAX_BUFFERED_BYTES = 1 << 20;

/** Logs to standard error: pretty-printed on a TTY, otherwise as JSON lines. */
export async function createLogger(level: string | undefined): Promise<Logger> {
  const { stderr } = process;
  // A full disk or a stalled or closed pipe drops log lines, and must not stop the controllers.
  stderr.on("error", () => {});
  const write = (line: string): void => {
    try {
      if (stderr.writableLength < MAX_BUFFERED_BYTES) stderr.write(line);
    } catch {
      // Deno throws write errors that Node and Bun emit as events.
    }
  };
  const destination = stderr.isTTY
    ? (await import("pino-pretty")).default({ destination: stderr, singleLine: true })
    : { write };
  const logger: Logger = pino(
    {
      level,
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    destination,
  );
  return logger;
}
