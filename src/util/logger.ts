import { format } from "node:util";
import { callGuarded } from "./guard.ts";

type LogMethod = (fields: Record<string, unknown>, message: string) => void;

/**
 * The subset of the pino logger interface that slicekeeper uses. Text from the cluster belongs in `fields`.
 */
export interface Logger {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
}

export const silentLogger: Logger = { debug() {}, info() {}, warn() {}, error() {} };

/** Wraps a host's `logger` so that no method throws or rejects. A record that it fails to log is dropped. */
export function guardLogger(logger: Logger): Logger {
  const guardMethod =
    (level: keyof Logger): LogMethod =>
    (fields, message) =>
      callGuarded(
        () => logger[level](fields, message),
        () => {},
      );
  return {
    debug: guardMethod("debug"),
    info: guardMethod("info"),
    warn: guardMethod("warn"),
    error: guardMethod("error"),
  };
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : format("%s", error);
}
